import tracemalloc
from datetime import timedelta

import pytest
from ClusterShell.RangeSet import RangeSet
from hypothesis import given
from hypothesis import strategies as st

from schedwatch.model import words
from schedwatch.model.arrays import fold_ids
from schedwatch.model.hostlist import abridge, count, expand, fold, fold_numbers, select, validate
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


@given(st.sets(st.integers(0, 120)), st.sampled_from([1, 3]))
def test_numbers_are_folded_as_clustershell_folds_them(numbers, width):
    written = [f"{number:0{width}}" for number in numbers]
    assert fold_numbers(written) == str(RangeSet(",".join(written) or None))


def test_expand_reads_slurms_lists():
    assert expand("r[1-2]n[08-09],x") == ("r1n08", "r1n09", "r2n08", "r2n09", "x")


@pytest.mark.parametrize("read", [validate, count, expand, lambda hostlist: select(hostlist, ["n1"])])
@pytest.mark.parametrize(
    ("hostlist", "cause"),
    [
        ("n[1-999999999]", "more than 1,000,000 names"),
        ("a[1-2000]b[1-2000]", "more than 1,000,000 names"),
        ("n[9-1]", "9-1 runs backwards"),
        ("n[x]", "'x' is not a number"),
        ("n[]", "'' is not a number"),
        ("n[01-100]", "different widths"),
        ("gpu[01-03", "is not closed"),
        ("gpu[01-03,cpu[1-2]", "is not closed"),
        ("gpu01-03]", "has no"),
    ],
)
def test_a_vast_or_broken_list_is_refused(read, hostlist, cause):
    with pytest.raises(ValueError, match=f"is not a host list: .*{cause}"):
        read(hostlist)


ranges = st.builds(
    lambda low, more, width: f"{low:0{width}}-{low + more:0{width}}",
    st.integers(0, 110),
    st.integers(0, 12),
    st.sampled_from([1, 3]),
)
brackets = st.lists(ranges, min_size=1, max_size=3).map(",".join)


@given(brackets | ranges.map("{}/3".format))
def test_a_bracket_holds_what_clustershell_says(bracket):
    assert expand(f"[{bracket}]") == tuple(RangeSet(bracket))
    assert count(f"[{bracket}]") == len(RangeSet(bracket))


@given(brackets, st.sampled_from(["", "n", "1"]), brackets, st.sets(st.text("rn019", max_size=6)), st.data())
def test_selecting_agrees_with_expanding(first, between, second, others, data):
    hostlist = f"r[{first}]{between}[{second}],n[{second}],r1"
    names = others | data.draw(st.sets(st.sampled_from(expand(hostlist))))
    names |= {name + "0" for name in names} | {name[:-1] for name in names}
    assert select(hostlist, sorted(names)) == names & set(expand(hostlist))


def test_a_vast_list_is_checked_counted_and_matched_without_its_names():
    tracemalloc.start()
    validate("r0n[1-999999]")
    assert count("r0n[1-999999]") == 999_999
    assert select("r0n[1-999999]", ["r0n0", "r0n07", "r0n7", "r1n7"]) == {"r0n7"}
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 100_000


def test_what_is_remembered_of_lists_is_bounded(monkeypatch):
    monkeypatch.setattr("schedwatch.model.hostlist._CACHE_BYTES", 200_000)
    tracemalloc.start()
    for rack in range(40):
        fold(expand(f"rack{rack}n[1-500]"))
    kept = tracemalloc.get_traced_memory()[0]
    tracemalloc.stop()
    assert kept < 500_000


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


@pytest.mark.parametrize("text", ["", "30", 30, "-5s", "5 months", "1M", "1,5h", "9" * 400 + "d"])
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
