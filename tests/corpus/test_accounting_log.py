"""Real clusters' accounting, such as the 11,704 rows of XDMoD's reference log."""

import json
from collections import Counter

from tests.support.captures import corpus
from tests.support.processes import schedwatch

COLUMNS = (
    "JobID,JobIDRaw,Cluster,Partition,QOS,Account,Group,GID,User,UID,Submit,Eligible,Start,End,Elapsed,ExitCode,"
    "State,NNodes,NCPUS,ReqCPUS,ReqMem,ReqTRES,AllocTRES,Timelimit,NodeList,JobName"
)


def test_its_thousand_failures_are_one_users_and_only_long_stalls_are_warnings(tmp_path):
    log = corpus() / "samples/traces/xdmod/pozidriv.log"
    rows = [dict(zip(COLUMNS.split(","), line.split("|"), strict=True)) for line in log.read_text().splitlines()]
    ((user, failures),) = Counter(row["User"] for row in rows if row["State"] == "FAILED").most_common(1)
    imported = schedwatch("import", "sacct", log, "--columns", COLUMNS, "-o", tmp_path / "feed.zst")
    assert (imported.returncode, "Read 11,704 jobs" in imported.stderr) == (0, True)
    notices = list(map(json.loads, schedwatch("backtest", tmp_path / "feed.zst", "--json").stdout.splitlines()))
    opening, resolve = (notice for notice in notices if notice["scenario"] == "exit_burst")
    assert (opening["evidence"]["cause"], opening["evidence"]["culprit"], opening["severity"]) == ("user", user, "info")
    assert 990 <= resolve["count"] <= failures
    told = Counter((notice["scenario"], notice["kind"], notice["severity"]) for notice in notices)
    assert told == {
        ("exit_burst", "opened", "info"): 1,
        ("exit_burst", "resolved", "info"): 1,
        ("pend_stall", "opened", "info"): 10,
        ("pend_stall", "updated", "info"): 4,
        ("pend_stall", "updated", "warning"): 9,
        ("pend_stall", "reminder", "warning"): 8,
        ("pend_stall", "resolved", "info"): 6,
        ("pend_stall", "resolved", "warning"): 4,
    }


def test_every_column_of_sacct_with_its_own_delimiter_and_a_line_break():
    sample = corpus() / "samples/slurm/facebookresearch+gcm/sample-sacct-one-multiline.txt"
    imported = schedwatch("import", "sacct", sample)
    jobs = {job["id"]: job for line in imported.stdout.splitlines() for job in json.loads(line).get("jobs", ())}
    assert {key: (job["state"], len(job["placement"])) for key, job in jobs.items()} == {
        "201729": ("failed", 128),
        "201844": ("preempted", 32),
    }
