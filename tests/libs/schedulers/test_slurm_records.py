import pytest

from schedwatch.schedulers.slurm import text
from schedwatch.schedulers.slurm.node_states import is_automatic, node_state
from schedwatch.schedulers.slurm.reasons import parse_reason
from schedwatch.schedulers.slurm.records import count_tasks
from schedwatch.schedulers.slurm.tres import parse_gres

JOB = dict.fromkeys(text.JOB_FIELDS, "N/A") | {
    **{"JobID": "7", "ArrayJobID": "7", "State": "PENDING", "Partition": "gpu", "UserName": "ada", "PriorityLong": "9"},
    **{"SubmitTime": "1798782026", "TimeLimit": "1-02:00:00", "NumNodes": "2", "NumTasks": "8", "Sockets": "*"},
    **{"MinCPUs": "1", "tres-alloc": "cpu=8,mem=62.50G,node=2,billing=8", "OverSubscribe": "OK", "exit_code": "0"},
    **{"Reason": "Resources", "Name": "train", "NodeList": "", "ReqNodes": ""},
}


def job(**fields):
    values = JOB | {key.replace("_per_", "-per-"): value for key, value in fields.items()}
    return text.parse_job(text.FIELD_END.join(values.values()).encode())


@pytest.mark.parametrize(
    ("gres", "parsed"),
    [
        ("gpu:4", {"gpu": 4}),
        ("gpu:h100:2,gpu:h200:4", {"gpu": 6, "gpu:h100": 2, "gpu:h200": 4}),
        ("gpu:1g.10gb:21(S:1)", {"gpu": 21, "gpu:1g.10gb": 21}),
        ("gpu:1g.10gb:9(IDX:0-3,5-9)", {"gpu": 9, "gpu:1g.10gb": 9}),
        ("gpu:h100:0(IDX:N/A)", {}),
        ("gpu:(null):2(IDX:0-1),shard:(null):0(0/8,0/8)", {"gpu": 2}),
        ("gpu:3090:4", {"gpu": 4, "gpu:3090": 4}),
        ("(null)", {}),
        ("gres:gpu", {"gpu": 1}),
        ("cpu=4,gres/gpu=2", {"gpu": 2}),
        ("gres/gpu:a100", {"gpu": 1, "gpu:a100": 1}),
        (
            "scratch:2G,bandwidth:lustre:no_consume:4G",
            {"scratch": 2**31, "bandwidth": 2**32, "bandwidth:lustre": 2**32},
        ),
        ("gres:tmp:80g,gres:a:2GB,gres:b:2GiB,gres:c:1k", {"tmp": 80 * 2**30, "a": 2 * 10**9, "b": 2**31, "c": 1024}),
    ],
)
def test_gres(gres, parsed):
    """The digits in a MIG profile, such as `1g.10gb`, or in a list of indexes are not the count."""
    assert parse_gres(gres) == parsed


@pytest.mark.parametrize(
    ("fields", "gpus"),
    [
        ({"tres_per_job": "gres:gpu:3"}, 3),
        ({"tres_per_node": "gres/gpu:a100:4"}, 8),
        ({"tres_per_task": "gres/gpu=1"}, 8),
        ({"tres_per_socket": "gres:gpu:1", "Sockets": "2"}, 4),
    ],
)
def test_gpus_count_however_they_were_asked_for(fields, gpus):
    assert job(**fields).request["gpu"] == gpus


def test_a_job_line():
    parsed = job(Name="a\nb|c\x1fd", Partition="gpu,short", ArrayTaskID="0-9", Feature="a100&ib")
    assert (parsed.id, parsed.tasks, parsed.queues, parsed.name) == ("7_[0-9]", 10, ("gpu", "short"), "a\nb|c\x1fd")
    assert parsed.request == {"cpu": 8, "memory": 64000 * 2**20}
    assert (parsed.time_limit_seconds, parsed.needs.nodes, parsed.needs.features) == (93600, 2, (("a100", "ib"),))
    assert "[a*1&b*1]" in job(Feature="[a*1&b*1]").needs.unmodelled


@pytest.mark.parametrize("status", ["768", "3:0"])
def test_exit_code_in_either_spelling(status):
    assert job(State="FAILED", exit_code=status, NodeList="n[1-2]", EndTime="1798782030").exit_code == 3


def test_a_field_that_changes_shape_is_named():
    with pytest.raises(ValueError, match="SubmitTime is '2027-01-01T05:40:26'"):
        job(SubmitTime="2027-01-01T05:40:26")


@pytest.mark.parametrize(("ranges", "tasks"), [("0-90:10", 10), ("3-200%2", 198), ("1,4,9", 3), ("1,4,...", 3)])
def test_array_tasks(ranges, tasks):
    assert count_tasks(ranges) == tasks


@pytest.mark.parametrize(
    ("flags", "state"),
    [
        ("IDLE+DRAIN", "drained"),
        ("MIXED+DRAIN", "draining"),
        ("IDLE+NOT_RESPONDING", "unresponsive"),
        ("IDLE+CLOUD+POWERED_DOWN", "powered_off"),
        ("ALLOCATED+CLOUD+NOT_RESPONDING+POWERING_UP", "starting"),
        ("DOWN+CLOUD+POWERED_DOWN+NOT_RESPONDING", "down"),
        ("MIXED+DRAIN+REBOOT_REQUESTED", "maintenance"),
        ("DOWN+REBOOT_ISSUED", "maintenance"),
        ("DOWN+MAINTENANCE+RESERVED", "maintenance"),
        ("IDLE+RESERVED+PLANNED", "up"),
        ("SOMETHING_NEW", "unknown"),
    ],
)
def test_node_state(flags, state):
    """An idle node that is drained is unhealthy. Of cloud nodes, only one that failed to resume is."""
    assert node_state(flags.split("+"), busy="IDLE" not in flags) == state


@pytest.mark.parametrize(
    ("raw", "code"),
    [
        ("Resources", "no_resource"),
        ("DependencyNeverSatisfied", "bad_resreq"),
        ("QOSMaxWallDurationPerJobLimit", "bad_resreq"),
        ("QOSMaxJobsPerUserLimit", "limit_user"),
        ("AssocMaxJobsLimit", "limit_user"),
        ("QOSGrpCpuLimit", "limit_global"),
        ("JobArrayTaskLimit", "throttled"),
        ("launch failed requeued held", "system_hold"),
        ("job requeued in held state", "held"),
        ("Nodes required for job are DOWN, DRAINED or reserved for jobs in higher priority partitions", "host_unavail"),
        ("ReqNodeNotAvail, Reserved for maintenance", "reservation"),
        ("SomethingNew", "unknown"),
    ],
)
def test_reason_keeps_its_raw_text(raw, code):
    assert (parse_reason(raw).code, parse_reason(raw).raw) == (code, raw)


def test_no_reason_is_missing_not_unknown():
    assert parse_reason("None") is None


@pytest.mark.parametrize(
    ("flags", "reason", "automatic"),
    [
        ("IDLE+DRAIN", "new BIOS", None),
        ("IDLE+DRAIN", "Kill task failed (JobId=7 StepId=0)", True),
        ("IDLE+DRAIN+INVALID_REG", "anything", True),
        ("DOWN+DRAIN+NOT_RESPONDING", "new BIOS", False),
        ("DOWN+DRAIN+NOT_RESPONDING", "Not responding", True),
        ("DOWN", "new BIOS", None),
    ],
)
def test_whether_slurm_has_set_a_nodes_state_by_itself(flags, reason, automatic):
    assert is_automatic(flags.split("+"), reason) is automatic
