from schedwatch.analysis.explain.limits import advise_on_license, describe_license, describe_use
from schedwatch.analysis.job_index import JobIndex
from schedwatch.analysis.licenses import Licenses, LicenseShort
from schedwatch.model.evidence import Holder, Holders
from schedwatch.model.limits import License
from schedwatch.model.observation import Needs
from schedwatch.model.settings import SnapshotSettings
from schedwatch.model.words import Clock
from tests.support.world import START, World

SOLVER = {"solver": License(total=7), "cad": License(total=1)}


def ask(asked, licenses=SOLVER, held=(5,), sees_all=True, **needs):
    world = World()
    world.extras = {"licenses": licenses}
    for amount in held:
        world.start("n1", needs=Needs(licenses={"solver": amount}))
    job = world.jobs[world.submit(needs={"licenses": asked, **needs})]
    seen = world.observation()
    found = Licenses(seen, JobIndex(seen, SnapshotSettings()), sees_all)
    return found.blocking(job), found.unsure(job)


def test_a_licence_that_is_in_use_gives_its_figures_and_who_holds_it():
    found, _ = ask({"solver": 4})
    holder = Holder(job="1", user="ada", resource="license", amount=5, ends_by=None)
    figures = {"total": 7, "used": 5, "used_elsewhere": 0, "reserved": 0, "needed": 4}
    assert found == LicenseShort(name="solver", **figures, holders=Holders((holder,), 1), waiting_helps=True)
    assert describe_license(found) == "Licence solver has 5 of 7 in use, and this job needs 4."
    assert describe_use(found, Clock(START)) == "1 (ada, 5 licences)"
    assert advise_on_license(found) == "It can start when 2 more are free."


def test_the_last_free_ones_can_be_taken():
    assert ask({"solver": 2, "cad": 1}, held=(4, 1)) == ask({}) == (None, "")
    found, _ = ask({"solver": 3}, held=(4, 1))
    assert advise_on_license(found) == "It can start when 1 more is free."
    assert describe_use(found, Clock(START)) == "1 (ada, 4 licences), 2 (ada, 1 licence)"


def test_more_than_exist_comes_before_one_that_is_in_use():
    assert ask({"solver": 7})[0].waiting_helps
    found, _ = ask({"solver": 4, "cad": 2})
    assert describe_license(found) == "This job needs 2 of licence cad, and the cluster has only 1."
    assert advise_on_license(found) == "Waiting will not help: ask for fewer, or an administrator can add licences."


def test_those_that_are_reserved_or_used_elsewhere_are_not_free():
    licenses = {"solver": License(total=10, reserved=1, used_elsewhere=2)}
    assert ask({"solver": 2}, licenses) == (None, "")
    found, _ = ask({"solver": 3}, licenses)
    assert describe_license(found) == (
        "Licence solver has 7 of 10 in use (2 outside this cluster) and 1 reserved, and this job needs 3."
    )
    assert advise_on_license(found) == "It can start when 1 more is free."


def test_those_that_are_reserved_may_be_the_jobs_own():
    licenses = {"solver": License(total=7, reserved=1)}
    assert ask({"solver": 2}, licenses, reservation="class") == (None, "licence solver")
    assert ask({"solver": 3}, licenses, reservation="class")[0].reserved == 0


def test_the_schedulers_older_figure_counts_only_where_jobs_are_hidden():
    licenses = {"solver": License(total=7, used=6)}
    assert ask({"solver": 2}, licenses) == (None, "")
    assert ask({"solver": 2}, licenses, sees_all=False)[0].used == 6
    assert ask({"solver": 2}, licenses, held=(7,), sees_all=False)[0].used == 7


def test_a_licence_that_cannot_be_read_neither_blocks_nor_clears():
    assert ask({"solver": 9}, None) == (None, "licence solver")
    assert ask({"solver": 1, "new\n": 1}) == (None, "licence new\\n")
