from datetime import timedelta

import pytest
from hypothesis import given
from hypothesis import strategies as st

from schedwatch.model import words
from schedwatch.model.arrays import fold_ids
from schedwatch.model.hostlist import abridge, expand, fold
from schedwatch.model.observation import Job
from schedwatch.model.settings import Duration, Secret


@pytest.mark.parametrize(
    ("names", "folded"),
    [
        (["gpu03", "gpu04", "gpu05", "gpu08"], "gpu[03-05,08]"),
        (["n9", "n10", "login"], "login,n[9-10]"),
        (["r1n1-ib", "r1n2-ib", "r2n1-ib"], "r1n[1-2]-ib,r2n1-ib"),
        (["@all", "a!b"], "@all,a!b"),
        ([], ""),
    ],
)
def test_fold(names, folded):
    assert fold(names) == folded


@given(st.sets(st.text("an-.@01299", min_size=1, max_size=14), max_size=40))
def test_folding_loses_no_name(names):
    assert sorted(expand(fold(names))) == sorted(names)


def test_expand_reads_slurms_lists():
    assert expand("r[1-2]n[08-09],x") == ("r1n08", "r1n09", "r2n08", "r2n09", "x")


@pytest.mark.parametrize("hostlist", ["n[1-999999999]", "a[1-2000]b[1-2000]", "n[9-1]", "n[x]"])
def test_a_vast_or_broken_list_is_refused(hostlist):
    with pytest.raises(ValueError, match="host list"):
        expand(hostlist)


def test_a_long_list_is_cut_and_says_its_total():
    assert abridge((f"n{number}" for number in range(0, 1000, 2)), 20) == "n[0,2,4,6,8,10,12,…] (500 in all)"


def test_array_tasks_fold():
    jobs = [Job(id=f"16[{index}]", array="16", state="running") for index in range(5)]
    jobs += [Job(id=f"9_{index}", array="9", state="running") for index in (1, 2)] + [Job(id="10", state="running")]
    assert fold_ids(jobs) == ["9_[1-2]", "10", "16[0-4]"]


@pytest.mark.parametrize(
    ("text", "seconds"), [("500ms", 0.5), ("30s", 30), ("1h30m", 5400), ("7d", 604800), ("1.5 h", 5400)]
)
def test_duration(text, seconds):
    assert Duration.parse(text) == timedelta(seconds=seconds)


@pytest.mark.parametrize("text", ["", "30", 30, "-5s", "5 minutes", "1M", "1,5h", "9" * 400 + "d"])
def test_what_is_no_duration(text):
    with pytest.raises(ValueError, match=r"duration|100 years"):
        Duration.parse(text)


def test_figures_in_words():
    assert [words.duration(seconds) for seconds in (59, 60, 11400, 86460, 90000)] == [
        "59 s",
        "1 min",
        "3 h 10 min",
        "1 d",
        "1 d 1 h",
    ]
    assert (
        words.amounts({"cpu": 100, "gpu": 1, "gpu:a100": 1, "memory": 62.5 * 2**30})
        == "100 CPUs, 1 a100 GPU, 62.5 GiB of memory"
    )


@given(st.text())
def test_any_text_becomes_one_harmless_line(text):
    assert words.clip(text, 20).isprintable()
    assert len(words.clip(text, 20)) <= 20


def test_a_secret_is_read_anew_and_never_shown(tmp_path):
    file = tmp_path / "token"
    secret = Secret("token", file=file)
    for value in ("first", "second"):
        file.write_text(value + "\n")
        assert secret.reveal() == value
    assert "hunter2" not in repr(Secret("token", value="hunter2"))
