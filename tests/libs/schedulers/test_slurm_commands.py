"""Which commands the reader runs, and what it makes of releases and settings that no lab here has."""

import json
import os
import sys

import pytest

from schedwatch.analysis.analysis import Analysis
from schedwatch.schedulers.slurm.settings import SlurmSettings
from schedwatch.schedulers.source import observe
from tests.libs.schedulers.test_slurm_records import JOB
from tests.support.world import configure

NODE = {"Partition": "gpu", "NodeList": "n1", "StateComplete": "idle", "CPUsState": "0/8/0/8", "Memory": "8000"}
NODE |= {"AllocMem": "0", "Sockets": "1", "Cores": "8", "Threads": "1", "Reason": "none"}
STAND_IN = """
import json, os, sys
folder, words = os.path.dirname(sys.argv[0]), [os.path.basename(sys.argv[0]), *sys.argv[1:]]
site = json.load(open(folder + "/site.json"))
aim = {name: value for name, value in os.environ.items() if name == "SLURM_CLUSTERS" or name.endswith("_LOCAL")}
print(json.dumps([" ".join(words), aim]), file=open(folder + "/ran", "a"))
if "-O" in words:
    for row in site[words[0]]:
        print("".join(row.get(name, "") + end for name, _, end in (each.partition(":") for each in words[-1].split(","))))
else:
    answer = next((text for key, text in site["answers"].items() if key in " ".join(words)), "")
    sys.exit(answer[1:]) if answer.startswith("!") else print(answer)
"""


class Site:
    def __init__(self, folder):
        self._folder, self.nodes, self.jobs, self.answers = folder, [NODE], [], {"--version": "slurm 24.11.5"}
        for name in ("squeue", "sinfo", "scontrol", "sdiag", "sprio", "sacctmgr"):
            (folder / name).write_text(f"#!{sys.executable} -S\n{STAND_IN}")
            (folder / name).chmod(0o755)
        self.open()

    def open(self, settings=None, asked=()):
        self._settings = settings or SlurmSettings(name="c", scheduler="slurm")
        self._source = self._settings.open_for(asked)

    async def poll(self):
        (self._folder / "site.json").write_text(
            json.dumps({"sinfo": self.nodes, "squeue": self.jobs, "answers": self.answers})
        )
        (self._folder / "ran").write_text("")
        (observation,) = await observe(self._source, self._settings)
        self.ran = dict(map(json.loads, (self._folder / "ran").read_text().splitlines()))
        return observation


@pytest.fixture
def site(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", f"{tmp_path}:{os.environ['PATH']}")
    return Site(tmp_path)


def unclear(number):
    """It reads as `-N 2 -n 8`, and as `-n 8`."""
    return JOB | {
        "JobID": str(number),
        "ArrayJobID": str(number),
        "MaxNodes": "2",
        "SubmitTime": str(1798782026 + number),
    }


async def test_a_release_that_is_too_old_is_refused_by_name(site):
    site.answers["--version"] = "slurm 20.11.9"
    assert (await site.poll()).error == "Slurm 20.11 is too old to read; schedwatch needs 21.08 or later"


async def test_nodes_with_an_empty_state_are_no_all_clear(site):
    site.answers["--version"], site.nodes = "!no such option", [NODE | {"StateComplete": ""}]
    assert "sinfo gives no StateComplete" in (await site.poll()).error


async def test_only_a_prefix_aims_the_commands_at_another_cluster(site, monkeypatch):
    monkeypatch.setenv("SLURM_CLUSTERS", "inherited")
    prefixed = SlurmSettings(name="c", scheduler="slurm", command_prefix="env SLURM_CLUSTERS=beta")
    for settings, cluster in ((None, None), (prefixed, "beta"), (SlurmSettings.local("slurm"), "inherited")):
        site.open(settings)
        await site.poll()
        assert {aim.get("SLURM_CLUSTERS") for aim in site.ran.values()} == {cluster}
        assert all({"SQUEUE_LOCAL", "SINFO_LOCAL", "SCONTROL_LOCAL"} <= aim.keys() for aim in site.ran.values())


async def test_several_clusters_at_once_are_refused(site):
    site.answers["partition"] = "!scontrol: fatal: Only one cluster can be used at a time with scontrol"
    assert "SLURM_CLUSTERS names several clusters" in (await site.poll()).error


@pytest.mark.parametrize(("private", "hidden"), [("jobs", True), ("none", False)])
async def test_jobs_that_slurm_counts_and_does_not_list_are_hidden(site, private, hidden):
    site.answers |= {"config": f"PrivateData = {private}", "sdiag": "Jobs pending:   500\nJobs running:   0"}
    found = Analysis(await site.poll(), configure().default_rules.snapshot).hidden_jobs
    assert (found and (found.counted, found.listed)) == ((500, 0) if hidden else None)


async def test_a_later_poll_runs_five_commands_whatever_waits(site):
    site.jobs = [unclear(1), unclear(2) | {"Account": "a", "Licenses": "solver"}]
    site.answers["show job"] = "\n".join(
        f"JobId={job} JobName=a NumNodes=2 NumCPUs=8 MinMemoryCPU=1G" for job in (1, 2)
    )
    site.answers["show node"] = "NodeName=n1 CPUEfctv=6 CPUTot=8 MemSpecLimit=1000"
    first, later = await site.poll(), await site.poll()
    assert len(site.ran) == 5
    assert (first.jobs, first.nodes) == (later.jobs, later.nodes)
    assert (later.jobs["1"].needs.unread, later.nodes["n1"].overhead) == ((), {"cpu": 2, "memory": 1000 * 2**20})


async def test_without_slow_facts_a_poll_is_good_and_says_what_is_unknown(site):
    site.jobs = [unclear(1) | {"Account": "a"}]
    site.answers |= dict.fromkeys(("show job", "show node", "config", "assoc_mgr"), "!Access denied")
    observation = await site.poll()
    assert (observation.error, observation.jobs["1"].needs.unread) == (None, ("max_nodes",))
    assert (observation.nodes["n1"].uncertain, "limits" in observation.unseen_rules) == ({"memory": 2000 * 2**20}, True)


@pytest.mark.parametrize(
    ("jobs", "asked", "shown"), [(9, (), [""]), (9, ("7",), ["7"]), (5001, (), [*"12345"]), (5001, ("77",), ["77"])]
)
async def test_all_jobs_are_shown_at_once_only_if_they_are_few(site, jobs, asked, shown):
    site.jobs = [unclear(number) for number in range(jobs, 0, -1)]
    site.open(asked=asked)
    await site.poll()
    assert [command.partition("show job")[2].strip() for command in site.ran if "show job" in command] == shown


@pytest.mark.parametrize(("release", "excluded"), [("23.11.4", "n9"), ("24.05.1", "n2")])
async def test_excluded_nodes_on_every_release(site, release, excluded):
    site.jobs, site.answers = [JOB | {"ExcNodes": "n2"}], {"--version": f"slurm-wlm {release}", "%x": "7,n9"}
    assert (await site.poll()).jobs["7"].needs.excluded_nodes == excluded


async def test_a_new_configuration_is_read_at_the_next_poll(site):
    found = []
    for since, interval in ((1, 60), (1, -1), (2, -1), (3, 60)):
        site.answers["sdiag"] = f"Data since      today ({since})\nMain schedule statistics:\n\tTotal cycles: 1"
        site.answers["config"] = f"SchedulerParameters = sched_interval={interval}"
        found.append((await site.poll()).health.scheduling)
    assert found == ["up", "up", "off", "up"]
