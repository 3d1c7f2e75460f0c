import io
import json
from datetime import UTC
from zoneinfo import ZoneInfo

import pytest
import zstandard
from hypothesis import given
from hypothesis import strategies as st
from msgspec.structs import replace

from schedwatch.feed import lines
from schedwatch.feed.writer import FeedWriter
from schedwatch.model.errors import SchedwatchError
from schedwatch.model.observation import Hints, Job, Needs, Node, Observation, Queue, ReasonEntry, Reservation
from schedwatch.model.packing import Packer, Unpacker, unpack_observation
from schedwatch.model.reasons import Reason
from schedwatch.model.scheduler_health import SchedulerHealth
from schedwatch.replay.anonymize import Anonymizer
from schedwatch.replay.output import FeedOutput
from schedwatch.replay.pipeline import Pipeline
from schedwatch.schedulers.slurm.sacct import import_sacct
from tests.support.feeds import line, opening, pending, read, running, worker
from tests.support.world import World, configure, minute


@pytest.fixture
def feed(write):
    return lambda *content: read(write("".join(content), "feed.jsonl"))


def test_records_merge_field_by_field_and_a_dispatch_shows_at_once(feed):
    seen, problems = feed(
        opening(),
        line(1),
        line(2, jobs=[pending("16[0]")]),
        line(3, jobs=[running("16[0]")]),
        line(60, jobs=[{"id": "16[0]", "state": "failed", "exit_code": 1}]),
    )
    assert [each.nodes["w1"].allocated for each in seen] == [{}, {}, {}, {"cpu": 4}, {}]
    job = seen[-1].jobs["16[0]"]
    assert (job.user, job.array, job.request, job.ended_at, job.exit_code) == ("ada", "16", {"cpu": 4}, minute(1), 1)
    assert problems == []


def test_a_job_that_is_pushed_again_counts_once(feed):
    start, end = line(1, jobs=[running("1")]), line(5, jobs=[{"id": "1", "state": "failed"}])
    seen, _ = feed(
        opening(),
        start,
        start,
        line(2, jobs=[running("1")]),
        end,
        start,
        end,
        line(400),
        line(401, jobs=[{"id": "1", "state": "failed"}]),
    )
    assert [each.nodes["w1"].allocated.get("cpu", 0) for each in seen] == [0, 4, 4, 4, 0, 0, 0, 0, 0]
    pipeline = Pipeline(configure().rules_of)
    assert [pipeline.step(each).snapshot.state.exits.failed for each in seen] == [0, 0, 0, 0, 1, 1, 1, 1, 1]


def test_a_nodes_own_allocation_wins_until_it_is_withdrawn(feed):
    seen, _ = feed(
        opening(nodes=[worker(allocated={"cpu": 9})], jobs=[running("1")]),
        line(1, nodes=[{"name": "w1", "allocated": None}]),
    )
    assert [each.nodes["w1"].allocated for each in seen] == [{"cpu": 9}, {"cpu": 4}]


def test_full_replaces_and_removed_removes(feed):
    seen, _ = feed(
        opening(jobs=[pending("1"), running("2")]), line(1, removed={"jobs": ["2"]}), opening(2, [worker("w2")])
    )
    assert [(list(each.nodes), list(each.jobs)) for each in seen[1:]] == [(["w1"], ["1"]), (["w2"], [])]
    assert seen[1].nodes["w1"].allocated == {}


@pytest.mark.parametrize(
    ("given_reason", "reason"),
    [
        ({"main_reason_name": "license", "other": 1}, Reason("license", "license")),
        ('{"main_reason_name": "license"}', Reason("license", "license")),
        ({"main_reason_name": "moon_phase"}, Reason("unknown", "moon_phase")),
        (" Held", Reason("held", "held")),
        ("moon phase", Reason("unknown", "moon phase")),
        *((nothing, None) for nothing in ("", "None", {}, "{}", None, [])),
    ],
    ids=lambda value: str(value)[:30],
)
def test_pending_reason(feed, given_reason, reason):
    (observation,), problems = feed(opening(jobs=[pending("1", pending_reason=given_reason)]))
    assert (observation.jobs["1"].reason, problems) == (reason, [])


def test_a_job_that_claims_to_run_nowhere_keeps_its_state(feed):
    seen, (problem,) = feed(opening(jobs=[pending("1")]), line(1, jobs=[{"id": "1", "state": "running"}]))
    assert (seen[1].jobs["1"].state, "line 2: job 1 claims to run" in problem) == ("pending", True)


@pytest.mark.parametrize(
    ("bad", "cause"),
    [
        ("{oops\n", "not one whole JSON object"),
        ("[1]\n", "not a JSON object"),
        ("[" * 100_000 + "\n", "not one whole JSON object"),
        ('{"at": "2026-09-11 06:00:05"}\n', "timezone"),
        ('{"jobs": []}\n', "`at`"),
        (
            line(1, jobs=[pending("2", cpu="four")]),
            "job 2 is refused: Expected `int | float`, got `str` - at `$.request",
        ),
        (line(1, jobs=[pending("2", cpu=-1)]), "job 2 is refused"),
        (line(1, jobs=[{"id": "2", "state": "asleep"}]), "'asleep'"),
        (line(1, jobs=[7]), "job record 1 is refused: it needs `id`"),
        (line(1, nodes=[worker("a,b")]), "cannot hold a comma"),
        (line(1, jobs=[pending("2", usr="ada")]), "a job has no field usr"),
        (line(1, job=[]), "a line has no field job"),
        (line(1, jobs=[pending("2", needs={"node": 2})]), "`needs` has no field node"),
        (line(1, jobs=[pending("2", needs={"excluded_nodes": "n[1-9999999]"})]), "job 2 is refused"),
        *((line(1, jobs=[pending("2", pending_reason=odd)]), "pending_reason") for odd in ("{x", "[" * 5000, {"a": 1})),
        (line(1, jobs=[pending("2") | running("2", node="W1")]), "placed on 'W1', which is not among the nodes"),
        (line(1, queues=[{"name": "Normal"}]), "differ only in case"),
        (line(1, jobs=[pending("2", queue="nromal")]), "'nromal' is not among the queues"),
        (line(1, diagnostics={"cycle": -1}), "the diagnostic cycle"),
        (line(1, reservations=[{"name": "r"}]), "reservation record 1 is refused"),
        (line(1).replace("\n", "\r") + line(2), "carriage return"),
        ("{\n", "jq -c"),
    ],
    ids=lambda value: value[:25],
)
def test_a_bad_line_is_named_and_the_rest_go_on(feed, bad, cause):
    seen, (problem,) = feed(opening(), bad, line(9, jobs=[pending("1")]))
    assert "feed.jsonl, line 2: " in problem
    assert cause in problem
    assert "1" in seen[-1].jobs


@pytest.mark.parametrize(
    ("clean", "typed", "note"),
    [
        ('"down"', '" DOWN."', ""),
        ('"timed_out"', '"Timed out"', ""),
        ('"state": "down"', '"Status": "down"', ""),
        ('"cpu": 22', '"CPU": 22.0', ""),
        ('"id": "1"', '"id": 1.0', ""),
        ('"pending_reason"', '"reason"', ""),
        ('{"at"', '```json\n// exported\n{"at"', ""),
        ('"name": "?"', '"name": "\\udce9"', ""),
        ('"load": null', '"load": NaN', "NaN is read as null"),
        ('"load": null', '"load": "n/a"', "load of 'n/a'"),
        ('"load": null', '"load": "inf"', "load of inf"),
        ('"queue": "normal"', '"queue": "Normal"', "the queue 'Normal' is read as 'normal'"),
        ('["normal"]', '["NORMAL "]', "is read as 'normal'"),
        *(
            ('_at": null', f'_at": {unset}', "")
            for unset in (
                0,
                -1,
                '""',
                '"0001-01-01T00:00:00+01:00"',
                '"0001-01-01T00:00:00"',
                '"9999-12-31T23:59:59-05:00"',
            )
        ),
    ],
)
def test_a_line_as_senders_write_it_reads_like_the_clean_one(feed, clean, typed, note):
    waiting = pending("1", name="?", pending_reason="held", eligible_at=None, planned_at=None, submitted_at=None)
    text = opening(0, [worker(state="down", load=None, reason_at=None)], [waiting, {"id": "2", "state": "timed_out"}])
    assert clean in text
    seen, problems = feed(text.replace(clean, typed))
    assert repr(seen) == repr(feed(text)[0])
    assert [note in problem for problem in problems] == [True] * bool(note)


def test_the_times_of_reservations_and_of_a_recording_are_bounded(feed):
    never, unset = "9999-12-31T23:59:59-05:00", "0001-01-01T00:00:00+01:00"
    spans = {"open": (0, 0), "always": (unset, never), "never": (never, never)}
    reservations = [{"name": name, "starts_at": start, "ends_at": end} for name, (start, end) in spans.items()]
    recorded = {
        "reservations": {"never": reservations[2]},
        "reason_logs": {"1": [[None, unset, 1, None, never]]},
        "earlier_exits": {"1@0": {"id": "1", "state": "failed", "ended_at": unset}},
    }
    (given, kept), problems = feed(line(0, reservations=reservations), line(1, full=True, recorded=recorded))
    active = [name for name, each in given.reservations.items() if each.starts_at < given.at < each.ends_at]
    assert (active, kept.reservations["never"], problems) == (["open", "always"], given.reservations["never"], [])
    assert (kept.reason_logs["1"], kept.earlier_exits["1@0"].ended_at) == ((ReasonEntry(None, None, 1),), None)


def test_a_refused_record_is_remembered_until_it_is_mended(feed):
    seen, _ = feed(
        opening(nodes=[worker(), worker("w2")], jobs=[pending("1")]),
        line(1, nodes=[{"name": "w1", "state": "broken"}, {"name": "w2", "state": "down"}], jobs=[pending("1", "x")]),
        line(2, nodes=[{"name": "w1", "load": 1}]),
        line(3, nodes=[{"name": "w1", "state": "down"}]),
        line(4, jobs=[{"id": "1", "state": "cancelled"}]),
        line(5, jobs=[{"state": "failed"}], reservations=[7]),
        line(6, reservations=[]),
        opening(7),
    )
    assert [(each.refused, each.refused_jobs) for each in seen[1:]] == [
        (2, 1),
        (2, 1),
        (1, 1),
        (0, 0),
        (2, 1),
        (1, 1),
        (0, 0),
    ]
    assert ([node.state for node in seen[2].nodes.values()], "'broken'" in seen[2].refusal) == (
        ["unknown", "down"],
        True,
    )


def in_state(second, state, full=False):
    return opening(second, [worker(state=state)]) if full else line(second, nodes=[{"name": "w1", "state": state}])


@pytest.mark.parametrize("full", [True, False])
@pytest.mark.parametrize("seconds", [(30, 3660, 90, 120, 150), (30, 60, -3510, -3480, -3450), (30, 60, 1, 31, 61)])
def test_a_file_goes_on_after_a_jump_of_its_clock(feed, seconds, full):
    before, jumped, first, *rest = seconds
    seen, problems = feed(
        opening(), line(before), in_state(jumped, "up", full), in_state(first, "down", full), *map(line, rest)
    )
    order = [(each.clock_steps, each.at) for each in seen]
    assert order == sorted(set(order))
    assert [(each.at, each.nodes["w1"].state) for each in seen[-2:]] == [(minute(at / 60), "down") for at in rest]
    assert "a change of clock" in problems[-1]


def test_a_straggler_undoes_nothing(feed):
    seen, (problem,) = feed(opening(), in_state(600, "down"), in_state(60, "starting"), opening(), line(630))
    assert [(each.nodes["w1"].state, each.clock_steps, each.refused) for each in seen[1:]] == [("down", 0, 0)] * 4
    assert "line 3: a change to node w1 is left out" in problem


json_values = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.sampled_from(["", "nan", "up", "running", "n[", "w1"]),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.sampled_from(["cpu", "w1", "nodes"]), inner),
    max_leaves=3,
)


@given(st.data())
def test_no_value_in_a_record_costs_more_than_that_record(tmp_path_factory, data):
    def odd(kind, record):
        return [record | {data.draw(st.sampled_from(kind.__struct_fields__[1:])): data.draw(json_values)}]

    text = line(
        1,
        nodes=[*odd(Node, worker()), worker("w2", "down")],
        queues=odd(Queue, {"name": "normal"}),
        jobs=odd(Job, pending("1")),
        reservations=odd(Reservation, {"name": "r", "starts_at": 0, "ends_at": 0}),
    )
    (path := tmp_path_factory.mktemp("odd") / "f.jsonl").write_text(opening() + text)
    observation = read(path)[0][1]
    assert unpack_observation(Packer().pack(observation)).nodes["w2"].state == "down"
    assert Pipeline(configure().rules_of).step(observation).snapshot.state.nodes.total == 2


def test_a_newer_version_is_refused(feed):
    with pytest.raises(SchedwatchError, match="line 2: it has format version 2"):
        feed(opening(), line(1, version=2, nodes="in some new shape"))


def test_a_file_as_an_editor_saves_it_reads_the_same(feed):
    content = opening() + line(1, jobs=[pending("1")])
    assert feed("\ufeff" + content.replace("\n", " \r\n\r\n").rstrip()) == feed(content)


def test_a_line_past_the_limit_is_refused_without_being_unpacked_whole(write, monkeypatch):
    monkeypatch.setattr(lines, "MAX_LINE_BYTES", 2**20)
    seen, (problem,) = read(write(zstandard.compress(opening().encode() + b" " * 2**24), "bomb.zst"))
    assert (len(seen), "line 2: it is longer than 1 MiB" in problem) == (1, True)


def record(path, observations):
    writer = FeedWriter()
    with FeedOutput(path) as output:
        for observation in observations:
            output.write(writer.line(observation))
    return path


def busy_observations(count=30):
    world = World()
    for _ in range(count):
        world.submit(user="grace", account="physics", name="secret-plan")
        world.end(user="grace")
        world.run()
        yield world.pipeline.last_good["alpha"]


@pytest.mark.parametrize("name", ["cut.zst", "cut.jsonl"])
def test_a_file_that_is_cut_anywhere_reads_up_to_its_last_whole_line(tmp_path, name):
    observations = list(busy_observations())
    path = record(tmp_path / name, observations)
    whole, counts = path.read_bytes(), set()
    for end in range(len(whole) // 2, len(whole) - 8, 97):
        path.write_bytes(whole[:end])
        seen, problems = read(path)
        assert seen == observations[: len(seen)]
        assert b"}\n" in (whole[end - 2 : end], whole[end - 1 : end + 1]) or "cut short" in problems[0]
        counts.add(len(seen))
    assert len(counts) > 5


def test_damaged_zstd_gives_the_line(tmp_path):
    path = record(tmp_path / "damaged.zst", busy_observations())
    data = bytearray(path.read_bytes())
    data[len(data) // 2 : len(data) // 2 + 200] = b"\xff" * 200
    path.write_bytes(data)
    seen, problems = read(path)
    assert seen
    assert ", line " in problems[0]


def test_anonymizing_removes_names_and_keeps_who_is_who():
    world, anonymizer = World(), Anonymizer()
    world.drain("n1", reason="asked for by grace.")
    world.set("n1", reason_by="heidi")
    world.reserve("n2", 0, 9, name="physics-run")
    world.submit(
        id="grace/secret-plan",
        user="grace",
        account="physics",
        name="secret-plan",
        needs={"reservation": "physics-run"},
    )
    world.end(user="grace")
    world.run()
    first, second = (anonymizer.apply(world.pipeline.last_good["alpha"]) for _ in range(2))
    written = FeedWriter().line(first).decode()
    assert not any(name in written for name in ("grace", "heidi", "physics", "secret"))
    assert (first, len({job.user for job in first.jobs.values()})) == (second, 1)
    waiting = next(job for job in first.jobs.values() if job.state == "pending")
    assert (waiting.needs.reservation in first.reservations, len(first.reason_log(waiting))) == (True, 1)


texts = st.text(max_size=6)
times = st.integers(0, 10**12).map(lambda micros: minute(micros / 6e7))
resources = st.dictionaries(st.sampled_from(["cpu", "gpu:a"]), st.integers(0, 2**50) | st.floats(0, 1e6), max_size=2)
reasons = st.none() | st.builds(Reason, st.sampled_from(["held", "unknown"]), texts, st.booleans(), st.booleans())
jobs = st.builds(
    Job,
    id=st.sampled_from(["1", "2", "3[0]", "4_[1-9]"]),
    state=st.sampled_from(["pending", "running", "failed"]),
    name=texts,
    other_queues=st.lists(texts, max_size=1).map(tuple),
    submitted_at=st.none() | times,
    ended_at=st.none() | times,
    request=resources,
    needs=st.builds(Needs, nodes=st.integers(1, 2), per_node=resources, features=st.sampled_from([(), (("a", "b"),)])),
    reason=reasons,
    placement=st.dictionaries(st.sampled_from(["a", "b"]), resources, max_size=2),
    exit_code=st.none() | st.integers(0, 2),
)
nodes = st.builds(
    Node,
    name=st.sampled_from("ab"),
    state=st.sampled_from(["up", "unknown"]),
    reason=texts,
    allocated=resources,
    load=st.none() | st.floats(0, 9),
)
queues = st.builds(
    Queue,
    name=st.just("q"),
    oversubscribe=st.sampled_from([True, False, None]),
    max_nodes=st.none() | st.integers(0, 2),
)
entries = st.builds(ReasonEntry, reasons, times, st.integers(0, 9), st.none() | st.integers(1, 9), st.none() | times)


def keyed(records, key):
    return st.lists(records, max_size=3).map(lambda found: {getattr(record, key): record for record in found})


any_observation = st.builds(
    Observation,
    cluster=st.sampled_from(["alpha", "beta"]),
    at=st.just(minute(0)),
    scheduler=st.sampled_from(["slurm", "feed", ""]),
    nodes=keyed(nodes, "name"),
    queues=keyed(queues, "name"),
    jobs=keyed(jobs, "id"),
    reservations=st.none() | keyed(st.builds(Reservation, name=texts, starts_at=times, ends_at=times), "name"),
    diagnostics=resources,
    hints=st.sampled_from([Hints(), Hints(nodes="sinfo")]),
    refused=st.integers(0, 1),
    gaps=st.lists(texts, max_size=1).map(tuple),
    look=st.integers(0, 9),
    reason_logs=st.dictionaries(st.sampled_from("12"), st.lists(entries, max_size=2).map(tuple)),
    earlier_exits=keyed(jobs, "exit_key"),
) | st.builds(Observation, cluster=st.just("alpha"), at=st.just(minute(0)), scheduler=texts, error=st.just("timeout"))


@given(
    st.lists(st.tuples(any_observation, st.sampled_from([7.1, 7.1, -7.1, -0.1, 0])), min_size=1, max_size=6),
    st.integers(0, 1),
)
def test_a_recording_returns_every_observation_exactly(tmp_path_factory, drawn, steps):
    observations, at = [], 0
    for each, elapsed in drawn:
        at, steps = at + elapsed, steps + (elapsed <= 0)
        observations.append(replace(each, at=minute(at), clock_steps=steps))
    assert read(record(tmp_path_factory.mktemp("exact") / "r.zst", observations)) == (observations, [])


@given(st.lists(any_observation, min_size=1, max_size=6), st.sets(st.integers(0, 5)))
def test_each_packed_observation_is_whole_whichever_others_were_missed(drawn, missed):
    steady = {f"steady{index}": Job(id=f"steady{index}", state="pending") for index in range(60)}
    packer, unpacker = Packer(), Unpacker()
    for index, each in enumerate(drawn):
        observation = each if each.error else replace(each, jobs=each.jobs | steady)
        packed = packer.pack(observation)
        assert index in missed or unpacker.unpack(packed) == unpack_observation(packed) == observation


SACCT = """\
State|JobName|JobID|End|Submit|Start|ExitCode|User|NodeList|Partition
FAILED|a|b|7_1|2026-09-11T08:00:00|2026-09-11T06:00:00|2026-09-11T07:30:00|3:0|ada|n[1-2]|batch
FAILED|batch|7_1.batch|2026-09-11T08:00:00|2026-09-11T07:30:00|2026-09-11T07:30:00|3:0||n1|
CANCELLED by 123|"x|8|2026-09-11T06:10:00|2026-09-11T06:00:00|None|0:0|lin|None assigned|batch
PENDING|y|9_[1-4%2]|Unknown|2026-09-11T06:00:00|Unknown|0:0|lin|None assigned|batch
"""


def imported(text, columns=(), zone=UTC):
    problems = []
    return b"".join(import_sacct(io.StringIO(text), list(columns), zone, problems.append)[0]), problems


def test_sacct_history_becomes_a_feed(write):
    content, problems = imported(SACCT)
    by_time = {each.at: each.jobs for each in read(write(content, "f.jsonl"))[0]}
    states = [{key: job.state for key, job in by_time[minute(at)].items()} for at in (0, 10, 90, 120)]
    assert [state["7_1"] for state in states] == ["pending", "pending", "running", "failed"]
    assert (states[1]["8"], by_time[minute(90)]["9_[1-4%2]"].tasks, problems) == ("cancelled", 4, [])
    failed = by_time[minute(120)]["7_1"]
    assert (failed.name, failed.exit_code, failed.array, list(failed.placement)) == ("a|b", 3, "7", ["n1", "n2"])
    assert "7_1.batch" not in content.decode()


def test_sacct_in_other_forms_gives_the_same():
    header, rows = SACCT.split("\n", 1)
    clean = imported(SACCT)
    assert imported(rows, header.lower().split("|")) == clean
    assert imported(SACCT.replace("\n", "|\n")) == clean
    assert imported(SACCT + "\n" + header) == clean
    with pytest.raises(SchedwatchError, match="--columns"):
        imported(rows)


def test_sacct_times_are_in_the_given_zone():
    first = json.loads(imported(SACCT, zone=ZoneInfo("Europe/Berlin"))[0].splitlines()[0])
    assert first["at"] == "2026-09-11T04:00:00Z"


def test_a_bad_sacct_row_is_named_and_the_rest_go_on():
    content, problems = imported(SACCT + "FAILED|z|10|01/02/2026|Unknown|Unknown|1:0|ada|n1|batch\nhalf a row\n")
    assert content == imported(SACCT)[0]
    assert [problem[:29] for problem in problems] == ["line 6: End is '01/02/2026'; ", "line 7: it has 1 field, and t"]


def test_health_is_replaced_whole_and_a_bad_field_costs_only_itself(feed):
    given = {"Accounting": "DOWN", "scheduling": "sideways", "max_accounting_queue": "500", "mood": 1, "load": None}
    seen, problems = feed(opening(), line(1, health=given), line(2), line(3, health={"backfill": "off"}), opening(4))
    down = SchedulerHealth(accounting="down", max_accounting_queue=500)
    assert [each.health for each in seen[1:]] == [down, down, SchedulerHealth(backfill="off"), SchedulerHealth()]
    assert ["mood" in problems[0], "`health.scheduling` is ignored" in problems[1], len(problems)] == [True, True, 2]
    writer = FeedWriter()
    recorded, _ = feed(*(writer.line(each).decode() for each in seen))
    assert [each.health for each in recorded] == [each.health for each in seen]
