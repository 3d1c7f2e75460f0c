import pytest
from hypothesis import given
from hypothesis import strategies as st

from schedwatch.model.observation import Dependency
from schedwatch.schedulers.slurm.dependencies import parse_dependencies

UNREAD = Dependency()


def on(job, condition="afterok", failed=False):
    return Dependency(job=job, condition=condition, failed=failed)


@pytest.mark.parametrize(
    ("text", "expected", "one_is_enough"),
    [
        ("", [], False),
        ("(null)", [], False),
        ("afterok:12(unfulfilled)", [on("12")], False),
        ("afterok:12(failed),afterany:13(unfulfilled)", [on("12", failed=True), on("13", "afterany")], False),
        ("afterok:12(failed)?afterok:13(unfulfilled)", [on("12", failed=True), on("13")], True),
        ("aftercorr:12_*(unfulfilled),afterok:14_3(unfulfilled)", [on("12", "aftercorr"), on("14_3")], False),
        ("after:12+10(unfulfilled),after:13_*+5(unfulfilled)", [on("12", "after+10"), on("13", "after+5")], False),
        ("singleton(unfulfilled)", [on("", "singleton")], False),
        ("afterok:12(fulfilled),afterok:13(unfulfilled),afterok:13(unfulfilled)", [on("13")], False),
        # The number that is left of 1234 is another job's.
        ("afterok:12(failed)?afterok:12", [on("12", failed=True), UNREAD], True),
        ("afterok:12(unfulfilled),afterok:13(unf...", [on("12"), UNREAD], False),
        ("afterok:12(unfulfilled),", [on("12"), UNREAD], False),
        (f"afterok:{'9' * 5000}(failed)", [UNREAD], False),
    ],
)
def test_dependencies_are_read(text, expected, one_is_enough):
    assert parse_dependencies(text) == (tuple(expected), one_is_enough)


@given(st.text() | st.text("afterok:12_*+(),?\n"))
def test_no_text_fails_or_gets_into_a_dependency(text):
    found, _ = parse_dependencies(text)
    assert all(f"{each.job}{each.condition}".isprintable() for each in found)
