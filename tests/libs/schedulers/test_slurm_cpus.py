from schedwatch.schedulers.slurm.requests import Options, parse_request
from tests.support.world import World


def test_the_least_cpus_on_a_node_are_not_those_of_each_task():
    options = Options(tasks=4, cpus=4, min_cpus=4, gres_per_node="gres/gpu:2", cpus_per_gres="gres/gpu:2")
    request, needs = parse_request("cpu=4,node=1", None, options, True)
    assert (request["cpu"], needs.per_rank, needs.per_node["cpu"]) == (4, {"cpu": 1}, 4)


def test_cpus_that_slurm_has_added_for_memory_are_not_ones_that_the_owner_could_give_up():
    def suggested(tres):
        request, needs = parse_request(tres, 100, Options(tasks=2, cpus=8, memory_per="cpu"), True)
        world = World.of({"cpu": 8, "memory": 2**34, "used": {"cpu": 2}})
        job = world.jobs[world.add(state="pending", request=request, needs=needs)]
        analysis = world.analysis()
        return {each.change for each in analysis.suggest(job, analysis.diagnose(job))}

    assert suggested("cpu=8,node=1") - suggested("cpu=2,node=1") == {"cpus_per_rank"}
