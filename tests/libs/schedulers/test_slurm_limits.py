import json

import pytest

from schedwatch.model.errors import PollError
from schedwatch.model.limits import JobClass, License, Limit
from schedwatch.model.observation import Job, Queue
from schedwatch.model.reasons import Reason
from schedwatch.schedulers.slurm.jobs import Waiting
from schedwatch.schedulers.slurm.licenses import get_licenses, parse_request, read_licenses
from schedwatch.schedulers.slurm.limits_own import at_own_limit
from schedwatch.schedulers.slurm.limits_rest import get_limits
from schedwatch.schedulers.slurm.limits_text import read_limits
from tests.support.world import GIB

QUEUES = {"batch": Queue(name="batch"), "gpu": Queue(name="gpu", qos="of_gpu")}
UNSET = "GrpJobs=N(0) GrpWall=N(0.00) MaxWallPJ= MaxTRESPJ="


def association(account, limits="", user="", parent="", partition=""):
    who = f"Account={account} UserName={user and f'{user}(1001)'} Partition={partition}"
    return f"ClusterName=lab {who} Priority=0 ID=5 ParentAccount={parent and f'{parent}(1)'} {UNSET} {limits}"


def qos(name, limits="", accounts="No Accounts", users="No Users"):
    return f"QOS={name}(2) UsageRaw=0.0 {UNSET} {limits} Priority=0 Account Limits={accounts} User Limits={users}"


async def table(*lines, details=()):
    """ada is in optics, which is under physics. A line replaces the plain one for the same association or QOS."""
    plain = [association("root"), association("physics", parent="root"), association("optics", parent="physics")]
    plain += [association("optics", user="ada"), qos("normal"), qos("high"), qos("of_gpu")]

    async def run(*command):
        assert all(word.replace(",", "").replace("=", "").replace("-", "").isidentifier() for word in command)
        if command[0] == "scontrol":
            return "\n".join(["Association Records", *plain, *lines]).encode()
        if details is None:
            raise PollError("slurmdbd is down")
        return "\n".join([*(f"{name}||1.0|||||||" for name in ("normal", "high", "of_gpu")), *details]).encode()

    return await read_limits(run)


def job(state="pending", cpu=4, reason=None, **fields):
    whose = {"user": "ada", "account": "optics", "qos": "normal", "queue": "batch"} | fields
    reason = reason and Reason("limit_global", reason)
    return Job(id="1", state=state, request={"cpu": cpu}, reason=reason, time_limit_seconds=600, **whose)


async def limits(*lines, jobs=None, enforce="associations,limits", **more):
    return (await table(*lines, **more)).covering(Waiting(jobs or [job()]), QUEUES, enforce)


async def test_an_accounts_limit_covers_the_accounts_below_it():
    assert await limits(association("physics", "GrpTRES=cpu=N(3),mem=2048(1024),energy=5(0)", parent="root")) == (
        Limit(
            name="GrpTRES",
            account="physics",
            accounts=("optics", "physics"),
            resource="memory",
            allowed=2 * GIB,
            used={"": GIB},
            reasons=("AssocGrpMem", "AssocGrpMemLimit", "AssocGrpMemory", "AssocGrpMemoryLimit"),
        ),
    )


async def test_only_limits_that_cover_a_waiting_job_are_given():
    lines = [association("other", "GrpJobs=1(0)", parent="root"), qos("high", "GrpJobs=1(0)")]
    lines += [association("optics", "MaxJobs=9(1) MaxSubmitJobs=3(1)", parent="physics")]
    assert await limits(*lines, jobs=[job(), job("running", account="other", qos="high")]) == ()
    assert await limits(qos("of_gpu", "GrpJobs=1(0)"), jobs=[job("running")]) == ()


async def test_the_value_stays_equal_while_jobs_come_and_go():
    read = await table(association("optics", "GrpJobs=3(1)", user="ada"), qos("high", "GrpJobs=1(0)"))
    jobs = [job(), job(qos="high")]
    first = read.covering(Waiting(jobs), QUEUES, "limits")
    assert len(first) == 2
    assert read.covering(Waiting([job("running"), *reversed(jobs), job(cpu=1)]), QUEUES, "limits") == first
    assert read.covering(Waiting(jobs), {"gpu": Queue(name="gpu", qos="high")}, "limits") != first


@pytest.mark.parametrize(
    ("enforce", "reason", "expected"),
    [
        ("none", None, []),
        ("associations,qos", None, []),
        ("associations,limits", None, [("spent", True)]),
        ("associations,limits,safe", None, [("spent_or_booked", True)]),
        (None, "Priority", [("spent", False), ("spent_or_booked", False)]),
        (None, "QOSMaxJobsPerUserLimit", [("spent", True), ("spent_or_booked", False)]),
    ],
)
async def test_what_is_enforced(enforce, reason, expected):
    found = await limits(qos("normal", "GrpTRESMins=cpu=50(7)"), jobs=[job(reason=reason)], enforce=enforce)
    assert [(each.measure, each.enforced) for each in found] == expected


@pytest.mark.parametrize(
    ("flags", "of_job", "of_queue"),
    [("", JobClass(queues=("gpu",)), JobClass()), ("NoDecay,OverPartQOS", JobClass(), JobClass(qos=("normal",)))],
)
async def test_precedence(flags, of_job, of_queue):
    lines = [association("optics", "MaxTRESPJ=cpu=1,node=1", user="ada")]
    lines += [qos("normal", "MaxTRESPJ=cpu=2"), qos("of_gpu", "MaxTRESPJ=cpu=3")]
    found = await limits(*lines, details=[f"normal|{flags}|1.0|||||||"])
    assert [(each.resource, each.allowed, each.waived) for each in found] == [
        ("cpu", 1, JobClass(qos=("normal", "of_gpu"), queues=("gpu",))),
        ("nodes", 1, JobClass()),
        ("cpu", 2, of_job),
        ("cpu", 3, of_queue),
    ]


async def test_an_association_for_one_partition_stands_apart():
    lines = [association("optics", f"MaxJobs={n}(0)", user="ada", partition=p) for n, p in [(5, ""), (2, "gpu")]]
    gpu = JobClass(queues=("gpu",))
    assert [(each.allowed, each.only, each.apart) for each in await limits(*lines)] == [
        (5, None, gpu),
        (2, gpu, JobClass()),
    ]


@pytest.mark.parametrize("ada", ["1001", "ada(1001)"])
async def test_a_limit_for_each_user_comes_with_their_use(ada):
    users = f" {ada}={{MaxJobsPU=N(1) MaxTRESPU=cpu=12(3),gres/gpu:a100=2(0)}}"
    found = await limits(qos("normal", accounts=" optics={MaxJobsPA=6(1) MaxTRESPA=cpu=N(3)}", users=users))
    assert [(each.name, each.per, each.resource, each.allowed, each.used) for each in found] == [
        ("MaxJobsPerAccount", "account", "jobs", 6, {"optics": 1}),
        ("MaxTRESPerUser", "user", "cpu", 12, {"ada": 3}),
        ("MaxTRESPerUser", "user", "gpu:a100", 2, {}),
    ]


async def test_a_limit_for_each_user_that_nobody_has_used_comes_from_the_database():
    found = await limits(details=["normal||1.0||5|mem=1.50G,license/cad=2K||||"])
    assert [(each.resource, each.allowed) for each in found] == [
        ("jobs", 5),
        ("memory", 1.5 * GIB),
        ("license:cad", 2048),
    ]


async def test_flags_and_factors():
    details = ["high|PartitionTimeLimit,UsageFactorSafe|2.0|3.0||||||", "of_gpu|Relative|1.0|||||||"]
    lines = [association("optics", "GrpJobs=1(0) GrpTRES=cpu=9(0) GrpTRESRunMins=cpu=9(0)", user="ada")]
    read = await table(*lines, qos("of_gpu", "MaxTRESPJ=cpu=50"), details=details)
    assert read.exempt_qos == ("high",)
    assert [(each.altered.qos, each.weights) for each in read.covering(Waiting([job()]), QUEUES, "limits")] == [
        ((), {}),
        (("high",), {}),
        (("high",), {"high": 2}),
        (("of_gpu",), {}),
    ]


async def test_without_the_database_no_limit_is_taken_for_certain():
    read = await table(qos("normal", "GrpJobs=1(0)"), details=None)
    assert [each.enforced for each in read.covering(Waiting([job()]), QUEUES, "limits")] == [False]
    assert read.exempt_qos is None


@pytest.mark.parametrize(
    ("line", "fields", "whose"),
    [
        ("", {"user": "new"}, ("new", "optics", "")),
        ("", {"qos": "normal,high"}, ("", "", "normal,high")),
        (association("optics", parent="hidden"), {}, ("", "hidden", "")),
        (association("optics", "GrpTRES=cpu=many", user="ada"), {}, ("ada", "optics", "")),
        (association("physics", f"GrpJobs={10**30}(0)", parent="optics"), {}, ("", "physics", "")),
    ],
)
async def test_what_cannot_be_read_is_never_taken_for_no_limit(line, fields, whose):
    found = await limits(line, jobs=[job(**fields)])
    assert [((each.user, each.account, each.qos), each.allowed) for each in found] == [(whose, None)]


async def test_a_queue_that_cannot_be_read_may_have_any_qos():
    read = await table(qos("normal", "GrpJobs=1(0)"))
    known, unread = read.covering(Waiting([job()]), {"batch": Queue(name="batch", state="unknown")}, "limits")
    assert (known.altered, unread.only, unread.allowed) == (JobClass(queues=("batch",)), known.altered, None)


async def test_a_cluster_without_accounting_has_no_table():
    async def run(*command):
        return b"Current Association Manager state\n\nNo associations currently cached in Slurm.\n"

    assert await read_limits(run) is None


@pytest.mark.parametrize(
    ("own", "shared", "raw", "corrected"),
    [
        ("GrpTRES=cpu=99(0)", "GrpJobs=1(1)", "AssocGrpCpuLimit", True),
        ("GrpTRES=cpu=1(0)", "GrpJobs=1(1)", "AssocGrpJobsLimit", False),
        ("GrpTRES=cpu=9(0)", "GrpTRES=cpu=20(0)", "AssocGrpCpuLimit", True),
        ("GrpTRES=cpu=10(0)", "GrpTRES=cpu=20(0)", "AssocGrpCpuLimit", False),
        ("GrpTRES=cpu=10(0)", "GrpTRES=unreadable", "AssocGrpCpuLimit", False),
        ("GrpTRESMins=cpu=10(10)", "GrpTRESMins=cpu=20(10)", "AssocGrpCPUMinutesLimit", True),
        ("GrpTRESMins=cpu=10(9)", "GrpTRESMins=cpu=20(20)", "AssocGrpCPUMinutesLimit", False),
    ],
)
async def test_a_grp_limit_on_the_users_association_is_the_users_own(own, shared, raw, corrected):
    jobs = [job("running", cpu=6), job("running", cpu=14, user="bob"), job(reason=raw)]
    found = await limits(association("optics", own, user="ada"), association("physics", shared, parent="root"))
    assert [each.reason for each in at_own_limit(Waiting(jobs), jobs, found)] == [Reason("limit_user", raw)] * corrected


def rest_association(number, account, user="", parent="", cluster="lab", budget=()):
    tres = {"total": [], "group": {"minutes": budget, "active": []}, "minutes": {"per": {"job": []}}}
    jobs = {"per": {"count": number(None), "wall_clock": number(30 if user else None)}, "active": number(None)}
    most = {"jobs": jobs, "tres": tres | {"per": {"job": [], "node": []}}, "per": {"account": {"wall_clock": None}}}
    return {
        "cluster": cluster,
        "account": account,
        "user": user,
        "partition": None,
        "parent_account": parent,
        "max": most,
    }


def rest_qos(number, **minutes):
    each, none = {"job": [], "account": [], "user": []}, number(None)
    gpus = [{"type": "gres", "name": "gpu", "count": 2}]
    tres = {"total": [], "minutes": {"per": each | {"qos": []}, **minutes}, "per": each | {"node": [], "user": gpus}}
    jobs = {"active_jobs": {"per": {"user": none, "account": none}}}
    most = {
        "active_jobs": {"count": none},
        "wall_clock": {"per": {"qos": none, "job": none}},
        "tres": tres,
        "jobs": jobs,
    }
    found = {"max": most, "min": {"tres": {"per": {"job": []}}}, "factor": none}
    return {"name": "normal", "flags": ["PARTITION_MAXIMUM_NODE"], "usage_factor": number(1.0), "limits": found}


def plain(value):
    return value


def wrapped(value):
    return {"set": value is not None, "infinite": value is None, "number": value or 0}


def server(**replies):
    async def get(path):
        if (route := path.rpartition("/")[2]) not in replies:
            raise PollError("404")
        return json.dumps(replies[route]).encode()

    return get


def database(number, *more):
    budget = [{"type": "cpu", "name": None, "count": 50}]
    records = [rest_association(number, "root"), rest_association(number, "optics", parent="root", budget=budget)]
    return {"errors": [], "associations": [*records, rest_association(number, "optics", user="ada"), *more]}


def outline(read):
    return [(each.name, each.allowed, each.used) for each in read.covering(Waiting([job()]), {}, "limits")]


async def test_a_new_slurmrestd_shows_every_limit_and_what_is_spent():
    share = {"name": "optics", "parent": "root", "partition": "", "type": ["ASSOCIATION"]}
    shares = {"shares": {"shares": [share | {"tres": {"usage": [{"name": "cpu", "value": 659.0}]}}]}}
    get = server(associations=database(wrapped), qos={"qos": [rest_qos(wrapped, total=[]), {}, 7]}, shares=shares)
    read = await get_limits(get, "v0.0.45")
    assert outline(read) == [("MaxWall", 30, None), ("GrpTRESMins", 50, {"": 10}), ("MaxTRESPerUser", 2, None)]
    assert read.exempt_qos == ("normal",)


async def test_an_old_slurmrestd_shows_neither_what_is_spent_nor_the_budget_of_a_qos():
    read = await get_limits(server(associations=database(plain), qos={"QOS": [rest_qos(plain)]}), "v0.0.38")
    assert outline(read)[1:] == [("GrpTRESMins", 50, None), ("MaxTRESPerUser", 2, None), ("GrpTRESMins", None, None)]


@pytest.mark.parametrize(("minutes", "enforced"), [(30, False), (60, True)])
async def test_a_default_from_far_above_may_not_have_reached_the_controller(minutes, enforced):
    associations = database(plain)
    root, optics, ada = (each["max"] for each in associations["associations"])
    root["jobs"]["per"]["wall_clock"], ada["tres"] = minutes, optics["tres"]
    share = {"name": "ada", "parent": "optics", "partition": "", "type": ["USER"], "tres": {"usage": []}}
    replies = {"qos": {"qos": [rest_qos(plain, total=[])]}, "shares": {"shares": {"shares": [share]}}}
    read = await get_limits(server(associations=associations, **replies), "v0.0.42")
    budget, found, *_ = read.covering(Waiting([job()]), {}, "limits")
    assert (budget.user, budget.used, budget.enforced) == ("ada", {"": 0}, True)
    assert (found.name, found.allowed, found.enforced) == ("MaxWall", 30, enforced)


async def test_of_several_clusters_in_a_database_only_the_named_one_counts():
    associations = database(plain, rest_association(plain, "optics", parent="root", cluster="far"))
    get = server(associations=associations, qos={"qos": [rest_qos(plain, total=[])]})
    assert await get_limits(get, "v0.0.42") is await get_limits(get, "v0.0.42", "third") is None
    assert ("GrpTRESMins", 50, None) in outline(await get_limits(get, "v0.0.42", "Lab"))


@pytest.mark.parametrize("reply", [{"errors": [{"error": "down"}], "associations": []}, {}, [], {"associations": 1}])
async def test_a_reply_with_an_error_is_not_an_empty_list(reply):
    with pytest.raises(PollError, match="associations"):
        await get_limits(server(associations=reply), "v0.0.45")


@pytest.mark.parametrize(
    ("text", "asked", "unmodelled"),
    [
        ("(null)", {}, ""),
        ("a:2,b", {"a": 2, "b": 1}, ""),
        ("cad@server.example:3;a*2,a,b:0", {"cad@server.example": 3, "a": 3}, ""),
        ("a:2|b:1", {}, "its choice of licences"),
        ("a:lots", {}, "its licences"),
        ("a:" + "9" * 5000, {}, "its licences"),
    ],
)
def test_the_licences_that_a_job_asks_for(text, asked, unmodelled):
    assert parse_request(text) == (asked, unmodelled)


async def test_licences_through_both_transports():
    records = [
        {"LicenseName": "solver", "Total": 7, "Used": 5, "Reserved": 1},
        {"LicenseName": "cad@db", "Total": 9, "Used": 0, "LastDeficit": 3},
        {"LicenseName": "broken", "Used": 0},
        {"LicenseName": "power", "Total": 9, "Used": 0, "Nodes": "n[1-2]"},
    ]

    async def run(*command):
        return "\n".join(" ".join(f"{key}={value}" for key, value in each.items()) for each in records).encode()

    get = server(licenses={"licenses": records})
    expected = {"solver": License(total=7, used=5, reserved=1), "cad@db": License(total=9, used_elsewhere=3)}
    assert await read_licenses(run) == await get_licenses(get, "v0.0.38") == expected
    assert await get_licenses(get, "v0.0.37") is None
