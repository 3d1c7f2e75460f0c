"""What a request means, from what squeue prints for it. Each case is named after the options that gave it."""

import pytest

from schedwatch.model.observation import Needs
from schedwatch.schedulers.slurm import text
from schedwatch.schedulers.slurm.constraints import parse_constraint
from schedwatch.schedulers.slurm.details import Details, Shown, parse_excluded, parse_shown
from schedwatch.schedulers.slurm.reasons import parse_reason
from schedwatch.schedulers.slurm.tres import taken_by_shards
from tests.libs.schedulers.test_slurm_records import JOB

MIB = 2**20
UNREAD = Details({}, None)


def waiting(tres, details=UNREAD, nodes=1, most=None, tasks=1, **fields):
    counts = {"NumNodes": str(nodes), "MaxNodes": str(most or nodes), "NumTasks": str(tasks), "MinMemory": "1000M"}
    values = JOB | counts | {"tres-alloc": tres} | {key.replace("_", "-"): value for key, value in fields.items()}
    return text.parse_job(text.FIELD_END.join(values.values()).encode(), details)


@pytest.mark.parametrize(
    ("shown", "layout"),
    [
        pytest.param(Shown(False, "cpu"), (True, None, ()), id="-n 40"),
        pytest.param(Shown(True, "cpu"), (True, 3, ()), id="-N 1-3 -n 40"),
        pytest.param(None, (True, 3, ("max_nodes",)), id="either"),
    ],
)
def test_the_number_of_nodes_that_slurm_shows_is_its_own_guess(shown, layout):
    needs = waiting("cpu=40,mem=40000M,node=1", Details({"7": shown} if shown else {}, None), nodes=3, tasks=40).needs
    assert (needs.nodes, needs.ranks, needs.may_spread, needs.max_nodes, needs.unread) == (1, 40, *layout)


def test_tasks_for_each_node_set_the_fewest_nodes():
    job = waiting("cpu=7,mem=9000M,node=1", nodes=3, tasks=7, NTPerNode="3", MinCPUs="3", MinMemory="9000M")
    assert (job.needs.nodes, job.needs.ranks_per_node, job.needs.per_node) == (3, 3, {})
    assert job.request == {"cpu": 7, "memory": 27000 * MIB}


@pytest.mark.parametrize(
    ("tres", "fields", "per", "memory", "unread"),
    [
        pytest.param("cpu=4,mem=4000M,node=1", {}, "cpu", 4000, (), id="--mem-per-cpu"),
        pytest.param("cpu=4,mem=1000M,node=1", {}, "node", 1000, (), id="--mem"),
        pytest.param("cpu=64,mem=62.50G,node=1", {}, "cpu", 64000, (), id="rounded"),
        pytest.param("cpu=1,mem=1000M,node=1", {}, "node", 1000, ("memory_per",), id="either"),
        pytest.param(
            "cpu=1,mem=1000M,node=1",
            {"tres_per_node": "gres:gpu:2", "mem_per_tres": "gres:gpu:5000"},
            *("gpu", 10000, ()),
            id="--mem-per-gpu",
        ),
        pytest.param(
            "cpu=2,mem=2000M,node=1",
            {"tres_per_node": "gres/gpu:2", "mem_per_tres": "gpu:5000"},
            *("cpu", 2000, ("memory",)),
            id="DefMemPerGPU",
        ),
    ],
)
def test_memory(tres, fields, per, memory, unread):
    job = waiting(tres, **fields)
    assert (job.needs.memory_per, job.request["memory"], job.needs.unread) == (per, memory * MIB, unread)


def test_all_of_a_nodes_memory_is_no_amount():
    job = waiting("cpu=2,mem=62.50G,node=1", MinMemory="0")
    assert (job.request, job.needs.all_memory) == ({"cpu": 2}, True)


def test_cpus_that_slurm_adds_count():
    assert waiting("cpu=6,mem=30000M,node=1", NumCPUs="12", MinMemory="2500M").request["cpu"] == 12
    assert waiting("cpu=1,mem=1M,node=1", tres_per_job="gres:gpu:2", cpus_per_tres="gres:gpu:6").request["cpu"] == 12


@pytest.mark.parametrize(
    ("fields", "needs"),
    [
        ({"OverSubscribe": "OK", "Exclusive": ""}, {}),
        ({"OverSubscribe": "NO", "Exclusive": ""}, {"exclusive": True}),
        ({"OverSubscribe": "NO", "Exclusive": "NO"}, {}),
        ({"OverSubscribe": "NO", "Exclusive": "NODE"}, {"exclusive": True}),
        ({"OverSubscribe": "USER"}, {"user_exclusive": True}),
        ({"OverSubscribe": "NO", "Exclusive": "MCS", "MCSLabel": "blue"}, {"exclusive_label": "blue"}),
        ({"OverSubscribe": "MCS", "MCSLabel": "(null)"}, {"unmodelled": "sharing by an MCS label that it lacks"}),
        ({"ReqNodes": "n1"}, {"required_nodes": "n1"}),
        ({"ReqNodes": "n[1-4]"}, {"allowed_nodes": "n[1-4]"}),
        ({"ExcNodes": "n2"}, {"excluded_nodes": "n2"}),
        ({"ExcNodes": "n[2-"}, {"unmodelled": "the nodes that it names"}),
        ({"NTPerCore": "1", "Threads": "1"}, {"rank_per_core": True, "one_cpu_per_core": True}),
        ({"MinTime": "30:00", "Licenses": "a:2"}, {"min_seconds": 1800, "licenses": {"a": 2}}),
        ({"Contiguous": "1"}, {"unmodelled": "the topology that it asks for"}),
        ({"Contiguous": "0", "Cores": "*", "MinTmpDisk": "0"}, {}),
    ],
)
def test_options(fields, needs):
    assert waiting("cpu=2,mem=2000M,node=1", **fields).needs == Needs(ranks=1, memory_per="cpu", **needs)


def test_excluded_nodes_are_unread_until_a_release_without_their_field_has_listed_the_job():
    listed = parse_excluded("7,n[1,3]\n8,\n9,(null)\n")
    assert listed == {"7": "n[1,3]", "8": "", "9": ""}
    needs = [waiting("cpu=2,mem=2000M,node=1", Details({}, each)).needs for each in (listed, {})]
    assert [(each.excluded_nodes, each.unread) for each in needs] == [("n[1,3]", ()), ("", ("excluded_nodes",))]


def test_what_scontrol_shows_of_a_job():
    shown = (
        "JobId=5 JobName=a NumNodes=1-1 NumCPUs=8 MinCPUsNode=1 MinMemoryNode=4G\n"
        "JobId=9 ArrayJobId=6 ArrayTaskId=1 JobName=b NumNodes=2 NumCPUs=8 MinMemoryCPU=1G\n"
    )
    assert parse_shown(shown.encode(), "ab", "56") == {"5": Shown(True, "node"), "6": Shown(False, "cpu")}


@pytest.mark.parametrize("typed", ["a\nb", "a NumNodes=1 NumCPUs=1 MinMemoryCPU=", "a\nJobId=5 NumNodes=1 NumCPUs=1"])
def test_a_job_name_that_looks_like_fields_is_only_a_name(typed):
    line = "JobId={} JobName={} UserId=ada(7) NumNodes=1-1 NumCPUs=8 MinMemoryNode=4G\n"
    shown = line.format(5, "plain") + line.format(6, typed)
    assert parse_shown(shown.encode(), ["plain", typed], "56") == dict.fromkeys("56", Shown(True, "node"))


def test_a_comment_that_looks_like_another_job_leaves_that_job_unread():
    line = "JobId={} JobName=a UserId=ada(7) NumNodes=1-1 NumCPUs=8 MinMemoryNode=4G Comment={}\n"
    shown = line.format(5, "") + line.format(6, "\nJobId=5 x NumNodes=1 NumCPUs=1 MinMemoryCPU=")
    assert parse_shown(shown.encode(), "a", "56") == {"6": Shown(True, "node")}


def test_a_job_has_the_id_that_squeue_prints_and_its_own_number_too():
    part, task = (
        waiting("cpu=1,node=1", **fields)
        for fields in ({"HetJobID": "6", "HetJobOffset": "1"}, {"ArrayJobID": "5", "ArrayTaskID": "3"})
    )
    assert [(job.id, job.alias) for job in (part, task)] == [("6+1", "7"), ("5_3", "7")]


@pytest.mark.parametrize(
    ("constraint", "options", "same"),
    [
        ("", [], False),
        ("a&b,c", ["abc"], False),
        ("a|b&c", ["ac", "bc"], False),
        ("a&b|c", ["ab", "c"], False),
        ("a&(b|c)", ["ab", "ac"], False),
        ("[a|b]", ["a", "b"], True),
        ("[(a&b)|c]&d", ["abd", "cd"], True),
    ],
)
def test_a_constraint_is_read_from_left_to_right(constraint, options, same):
    assert parse_constraint(constraint) == (tuple(map(tuple, options)), same)


@pytest.mark.parametrize("constraint", ["a*2", "[a*1&b*1]", "[a|b]|c", "a&", "(a", "&".join(["(a|b)"] * 50)])
def test_a_constraint_that_the_model_cannot_hold(constraint):
    assert parse_constraint(constraint) is None


@pytest.mark.parametrize(
    ("used", "blocked", "uncertain"),
    [
        ("gpu:0,shard:0(0/4,0/4)", {"shard": 4}, {}),
        ("gpu:0,shard:1(1/4,0/4)", {"shard": 3, "gpu": 1}, {}),
        ("gpu:1(IDX:0),shard:1(-/4,1/4)", {"shard": 4, "gpu": 1}, {}),
        ("gpu:0,shard:5(3/4,2/4)", {"shard": 1, "gpu": 2}, {}),
        ("gpu:2(IDX:0-1),shard:0(0/4,0/4)", {"shard": 8}, {}),
        ("gpu:0(IDX:N/A),shard:2(IDX:0-1)", {"shard": 3, "gpu": 2}, {"shard": 3}),
        ("gpu:0(IDX:N/A),shard:1(IDX:0)", {"shard": 3}, {"shard": 1, "gpu": 1}),
    ],
)
def test_shards_block_their_gpu_and_come_from_one(used, blocked, uncertain):
    assert taken_by_shards("gpu:2,shard:8", used) == (blocked, uncertain)


@pytest.mark.parametrize(
    ("raw", "code"),
    [
        ("JobArrayTaskLimit,JobHeldAdmin", "throttled"),
        ("JobHeldUser,Resources", "no_resource"),
        ("None,Priority", "priority"),
        ("Priority,SomethingNew", "unknown"),
        ("Job's QOS not permitted to use this partition (batch allows high not normal)", "bad_resreq"),
        ("Job's account not permitted to use this partition (batch denies a including a)", "bad_resreq"),
    ],
)
def test_reasons_that_are_joined_or_are_sentences(raw, code):
    assert parse_reason(raw).code == code


@pytest.mark.parametrize(("listed", "nodes"), [("n[1-2],g1", "n[1-2],g1"), ("", ""), ("n[1-2,4", "")])
def test_a_reason_names_the_nodes_that_it_calls_unavailable(listed, nodes):
    assert parse_reason(f"ReqNodeNotAvail, UnavailableNodes:{listed}").nodes == nodes
