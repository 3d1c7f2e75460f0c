from msgspec.structs import replace

from schedwatch.analysis.job_history import MAX_LOG_ENTRIES
from schedwatch.model.reasons import Reason
from tests.support.world import World, minute


def log_of(world, job_id):
    observation = world.pipeline.last_good["alpha"]
    return [
        (entry.reason.raw, entry.first_at, entry.last_at, entry.count)
        for entry in observation.reason_log(observation.jobs[job_id])
    ]


def give(world, job_id, raw, polls):
    world.jobs[job_id] = replace(world.jobs[job_id], reason=Reason("unknown", raw))
    world.run(polls)


def test_each_distinct_reason_has_its_first_and_last_time_and_count():
    world = World()
    job = world.submit()
    give(world, job, "Priority", 3)
    give(world, job, "Resources", 2)
    world.error = "timeout"
    world.run(2)
    world.error = None
    give(world, job, "Priority", 4)
    assert log_of(world, job) == [("Priority", minute(0), minute(10), 7), ("Resources", minute(3), minute(4), 2)]


def test_the_log_is_bounded_and_keeps_the_latest():
    world = World()
    job = world.submit()
    for index in range(30):
        give(world, job, str(index), 1)
    assert [entry[0] for entry in log_of(world, job)] == [str(index) for index in range(30 - MAX_LOG_ENTRIES, 30)]


def test_an_unchanged_job_keeps_an_unchanged_log():
    world = World()
    world.submit()
    world.run()
    before = world.pipeline.last_good["alpha"].reason_logs
    world.run(5)
    assert world.pipeline.last_good["alpha"].reason_logs == before


def test_an_array_keeps_its_log_as_its_tasks_start():
    world = World()
    for label, tasks in (("9_[0-2]", 3), ("9_[1-2]", 2), ("9_2", 1)):
        world.jobs.clear()
        world.submit(id=label, array="9", tasks=tasks)
        world.run()
    assert log_of(world, "9_2") == [("no_resource", minute(0), minute(2), 3)]
