"""A watcher's later polls through the commands: they read what a first one would, and run only what is needed."""

import random
from datetime import timedelta

import pytest
from msgspec.structs import replace

from schedwatch.model.changes import compare
from schedwatch.model.errors import PollError
from schedwatch.model.privacy import PRIVACY, Privacy
from schedwatch.runtime.connections import scratch_store
from schedwatch.schedulers.slurm import text
from schedwatch.schedulers.slurm.commands import SlurmCommands
from schedwatch.schedulers.slurm.settings import SlurmSettings
from schedwatch.schedulers.slurm.text_listings import RECORD_END
from schedwatch.state import StoredSource
from schedwatch.store import Change, fetch
from tests.libs.schedulers.test_slurm_commands import NODE
from tests.libs.schedulers.test_slurm_limits import association, qos
from tests.libs.schedulers.test_slurm_records import JOB
from tests.support.world import minute

START = 1798782026
BUSY = NODE | {"StateComplete": "allocated", "CPUsState": "8/0/0/8", "Available": "up", "Time": "infinite"}
EXTRAS = {"partition", "reservation", "sdiag"}


class Site:
    """Stands in for the commands, whose output comes in chunks that end anywhere."""

    def __init__(self, monkeypatch):
        self.nodes, self.jobs, self.polls, self.rng = [BUSY], [], 0, random.Random(0)
        self.figures = {"cycles": None, "backlog": 0, "threads": 3, "backfill_age": 5}
        self.answers = {
            "--version": "slurm 24.11.5",
            "config": "SchedulerParameters = (null)\nAccountingStorageEnforce = limits\nPrivateData = none",
            "partition": "PartitionName=gpu State=UP MaxTime=10:00",
        }
        self.source = self.open()
        monkeypatch.setattr(SlurmCommands, "run", lambda _, *command, take=None: self._run(command, take))

    def open(self):
        return SlurmSettings(name="c", scheduler="slurm").open(None)

    def _sdiag(self):
        figures = self.figures
        return (
            f"sdiag output at x ({START})\nServer thread count: {figures['threads']}\n"
            f"DBD Agent queue size: {figures['backlog']}\n"
            f"Main schedule statistics:\n\tTotal cycles: {figures['cycles'] or self.polls}\n\n"
            f"Backfilling stats\n\tLast cycle when: x ({START - figures['backfill_age']})"
        )

    async def _run(self, command, take):
        name = command[0] if command[0] != "scontrol" else command[command.index("show") + 1]
        self.ran.add(name := "--version" if "--version" in command else name)
        if "-O" not in command:
            answer = self.answers.get(name, self._sdiag() if name == "sdiag" else "")
            if answer is None:
                raise PollError("it failed")
            return take(answer.encode()) if take else answer.encode()
        rows, fields = (self.nodes, text.NODE_FIELDS) if name == "sinfo" else (self.jobs, text.JOB_FIELDS)
        lines = (text.FIELD_END.join(row.get(field, "") for field in fields) + f"{RECORD_END}\n" for row in rows)
        output = "".join(lines).encode()
        while output:
            take(output[: (size := self.rng.choice((1, 7, 300, 5000)))])
            output = output[size:]
        if self.answers.get(name, "") is None:
            raise PollError("it failed at the end")
        return b""

    async def poll(self, source=None, seconds=30):
        self.ran, self.polls = set(), self.polls + (source is None)
        at = minute(0) + timedelta(seconds=seconds * self.polls)
        return (await (source or self.source).read("c", at))[0]

    async def work(self, **options):
        """A poll, since the last of which a job has started."""
        self.jobs = [*self.jobs, job(1000 + self.polls, State="RUNNING", NodeList="n1", StartTime=str(START))]
        return await self.poll(**options)


@pytest.fixture
def site(monkeypatch):
    return Site(monkeypatch)


def job(number, **fields):
    return JOB | {"JobID": str(number), "ArrayJobID": str(number)} | fields


JOB_VALUES = {
    "State": ["PENDING", "PENDING", "RUNNING", "FAILED", "REQUEUE_HOLD", "ODD"],
    "PriorityLong": ["1", "2", "3", "4", "x"],
    "StartTime": ["N/A", "7", str(START), str(START + 60)],
    "EndTime": ["N/A", str(START + 99)],
    "SchedNodes": ["(null)", "n1", "n[1-2]", "n[1-"],
    "NodeList": ["n1", "n[1-2]"],
    "Name": ["a", "b\n", f"\n{text.FIELD_END}\n"],
    "UserName": ["ada", "bob"],
    "Partition": ["gpu", "gpu,short"],
    "MinTime": ["N/A", "5:00"],
    "Reason": ["Priority", "AssocGrpCpuLimit", "QOSMaxCpuPerUserLimit", "PartitionTimeLimit", "JobHoldMaxRequeue"],
}
NODE_VALUES = {
    "CPUsLoad": ["N/A", "0.50", "7.25", "nan"],
    "StateComplete": ["idle", "mixed+completing", "down", "idle+drain", "future"],
    "CPUsState": ["0/8/0/8", "4/4/0/8"],
    "Reason": ["none", "Prolog error"],
    "Partition": ["gpu", "gpu,short", "short,long"],
}


@pytest.mark.parametrize("seed", range(8))
async def test_a_later_poll_reads_what_a_first_one_would(site, seed):
    rng, jobs, nodes, last = random.Random(seed), {}, {}, None
    limit = association("optics", "GrpTRES=cpu=4(0)", user="ada")
    site.answers["assoc_mgr"] = "\n".join([association("optics"), limit, qos("normal")]) if seed % 2 else None
    site.answers["node"] = "NodeName=n1 CPUEfctv=6 CPUTot=8"
    for _ in range(40):
        for records, values, most in ((jobs, JOB_VALUES, 12), (nodes, NODE_VALUES, 4)):
            for _ in range(rng.randrange(most)):
                record = records.setdefault(key := rng.randrange(1, most), {})
                field = rng.choice(list(values))
                record[field] = rng.choice(values[field])
                if rng.random() < 0.1:
                    del records[key]
        owner = {"Account": "optics", "QOS": "normal"}
        site.jobs = [job(key, **owner | fields) for key, fields in (jobs | {98: {}, 99: {}}).items()]
        site.jobs += site.jobs[: rng.randrange(2)]
        site.nodes = [
            NODE | fields | {"NodeList": f"n{key}", "Partition": partition}
            for key, fields in (nodes | {9: {}}).items()
            for partition in fields.get("Partition", "gpu").split(",")
        ]
        if last and rng.random() < 0.15:
            site.answers[failing := rng.choice(("sinfo", "squeue"))] = None
            with pytest.raises(PollError):
                await site.poll()
            del site.answers[failing]
            continue
        later, first = await site.poll(), await site.poll(site.open())
        assert replace(later, health=first.health) == first
        if last:
            changed, removed = compare(last.jobs, later.jobs)
            assert changed == {key: each for key, each in first.jobs.items() if last.jobs.get(key) != each}
            assert set(removed) == last.jobs.keys() - first.jobs.keys()
        last = later


async def test_what_moves_makes_no_record_new(site):
    site.jobs, site.nodes = [job(1)], [BUSY | {"CPUsLoad": "1.00"}]
    first = await site.poll()
    site.jobs = [job(1, PriorityLong="12", StartTime=str(START), EndTime=str(START + 60), SchedNodes="n1")]
    site.nodes = [BUSY | {"CPUsLoad": "2.50"}]
    later = await site.poll()
    assert all(getattr(later, name) is getattr(first, name) for name in ("jobs", "nodes", "queues", "reservations"))
    whole = later.job(later.jobs["1"])
    assert (whole.priority, whole.planned_at.timestamp(), whole.planned_nodes) == (12, START, "n1")
    assert (first.moving.load, later.moving.load) == ({"n1": 1}, {"n1": 2.5})


async def test_a_name_cannot_pass_for_a_line_of_an_earlier_poll(site):
    site.jobs = [victim := job(1)]
    await site.poll()
    site.jobs = [job(2, Name="\n" + text.FIELD_END.join(victim.values()))]
    assert list((await site.poll()).jobs) == ["2"]


async def test_excluded_nodes_that_an_owner_changes_are_followed_on_old_releases(site, monkeypatch):
    site.jobs, site.answers["--version"], site.answers["squeue"] = [job(1)], "slurm 22.05.8", "1,n7"
    assert (await site.poll()).jobs["1"].needs.excluded_nodes == "n7"
    site.jobs, site.answers["squeue"] = [job(1), job(2)], "1,n8\n2,"
    await site.poll()
    assert (await site.poll()).jobs["1"].needs.excluded_nodes == "n8"
    # With no new job, once the last reading is old.
    site.answers["squeue"] = "1,n9\n2,"
    monkeypatch.setattr("schedwatch.schedulers.slow_facts._FRESH_SECONDS", 0)
    await site.poll()
    assert (await site.poll()).jobs["1"].needs.excluded_nodes == "n9"


@pytest.mark.parametrize(
    ("seconds", "reading"), [(30, [1, 2, 7, 12]), (1, [1, 2, 7, 12]), (100, [1, 2, 4, 6, 8, 10, 12])]
)
async def test_a_cluster_at_work_is_asked_only_for_nodes_and_jobs_at_most_polls(site, seconds, reading):
    site.jobs, read_at = [job(1)], []
    for _ in range(12):
        seen = await site.work(seconds=seconds)
        read_at += [site.polls] * (site.ran >= EXTRAS)
        assert site.polls in read_at or site.ran == {"sinfo", "squeue"}
        assert (seen.health.scheduling, seen.queues["gpu"].state, seen.reservations) == ("up", "open", {})
        assert seen.diagnostics.get("backfill_age_seconds") == (5 if site.polls in read_at else None)
    assert read_at == reading


@pytest.mark.parametrize(
    ("nodes", "jobs"),
    [
        pytest.param([BUSY | {"Available": "drain"}], [], id="a closed partition"),
        pytest.param([BUSY | {"Time": "10:00"}], [], id="another time limit"),
        pytest.param([BUSY, BUSY | {"Partition": "new"}], [], id="a new partition"),
        pytest.param([BUSY | {"StateComplete": "allocated+reserved"}], [], id="a reserved node"),
        pytest.param([BUSY | {"StateComplete": "idle", "CPUsState": "0/8/0/8"}], [], id="an idle node"),
        pytest.param([BUSY], [job(2, Reason="ReqNodeNotAvail, Reserved for maintenance")], id="a new reason"),
        pytest.param([BUSY], [job(2, Reservation="class")], id="a job for a reservation"),
        pytest.param([BUSY], [job(2, Partition="short")], id="the first job to wait in a queue"),
    ],
)
async def test_any_sign_has_the_rest_read_at_once(site, nodes, jobs):
    site.jobs = [job(1)]
    for _ in range(3):
        await site.work()
    assert site.ran.isdisjoint(EXTRAS)
    site.nodes, site.jobs = nodes, site.jobs + jobs
    await site.work()
    assert site.ran >= EXTRAS


async def test_so_does_a_poll_at_which_no_job_has_started_or_none_where_one_has_ended(site):
    others = [job(1, Partition="short"), job(2, Partition="short", State="RUNNING", NodeList="n1")]
    site.jobs, asked = others, []
    for step in (site.work, site.work, site.work, site.poll, site.work):
        await step()
        asked.append(site.ran >= EXTRAS)
    site.jobs.remove(others[1])
    await site.work()
    assert [*asked, site.ran >= EXTRAS] == [True, True, False, True, False, True]


@pytest.mark.parametrize(
    ("figures", "answers"),
    [
        ({"backlog": 40}, {}),
        ({"threads": 100}, {}),
        ({"backfill_age": 90}, {}),
        ({"cycles": 5}, {}),
        ({}, {"reservation": None}),
        ({}, {"sdiag": None}),
    ],
)
async def test_while_anything_is_amiss_every_poll_reads_it_all(site, figures, answers):
    site.jobs, site.figures, site.answers = [job(1)], site.figures | figures, site.answers | answers
    for _ in range(6):
        await site.work()
        assert site.ran >= EXTRAS


@pytest.mark.parametrize(("setting", "polls"), [("jobs", 1), ("none", 10)])
async def test_a_store_that_has_lost_whether_jobs_are_private_is_told_again(site, setting, polls):
    state, site.answers["config"] = StoredSource(scratch_store(), "c"), f"PrivateData = {setting}"
    site.source, key = SlurmSettings(name="c", scheduler="slurm").open(state), state.key(PRIVACY)
    for _ in range(2):
        await site.poll()
    await state.store.commit(Change(put={key: b'{"private": %s}' % (b"false" if setting == "jobs" else b"true")}))
    for _ in range(polls):
        await site.poll()
    assert (await fetch(state.store, key, Privacy)).private == (setting == "jobs")
