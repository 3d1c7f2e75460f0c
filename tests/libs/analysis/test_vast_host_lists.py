import tracemalloc

from schedwatch.model.observation import Reservation
from tests.libs.analysis.test_diagnosis import gpu_world
from tests.support.world import minute


def test_diagnosis_looks_only_at_the_nodes_that_exist():
    world = gpu_world()
    world.reservations["all"] = Reservation(name="all", nodes="x[1-999999]", starts_at=minute(0), ends_at=minute(9999))
    excluding = world.submit({"cpu": 1}, needs={"excluded_nodes": "gpu[01-99],gpu[100-999999]"})
    requiring = world.submit({"cpu": 1}, needs={"required_nodes": "gpu[01-99],gpu[100-999999]"})
    tracemalloc.start()
    causes = [world.diagnose(job)[0] for job in (excluding, requiring)]
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert causes == ["never_fits", "never_fits"]
    assert peak < 1_000_000
