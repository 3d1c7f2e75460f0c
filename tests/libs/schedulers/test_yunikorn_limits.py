"""The limits of users and groups, in the form of each release. The replies follow YuniKorn's source."""

import pytest

from schedwatch.analysis.analysis import Analysis
from tests.support import yunikorn
from tests.support.world import configure
from tests.support.yunikorn import application, ask, partition

ONE, TWO = {"vcore": 1000}, {"vcore": 2000}
FORMS = {"1.5 and 1.6": lambda amounts: {"Resources": amounts}, "1.7 and later": lambda amounts: amounts}


def usage(form, most=None, applications=0, path="root.q"):
    limit = {"maxResources": form(most), "maxApplications": applications}
    held = {"resourceUsage": form(TWO), "runningApplications": ["first"]}
    queues = {each: {"queuePath": each} | held | (limit if each == path else {}) for each in ("root", "root.q")}
    return queues["root"] | {"children": [queues["root.q"], {"queuePath": "root.idle", "resourceUsage": form(None)}]}


def outcome(users, groups=b"[]", state="Accepted", queue=None):
    """Of a request for two CPUs, for which there is room."""
    applications = [application("first", ask("a", TWO, "n1")), application("second", ask("b", TWO), state=state)]
    replies = partition({"n1": {"vcore": 8000}}, applications, queue, **{"usage/users": users, "usage/groups": groups})
    seen = yunikorn.read(replies)
    job = seen.jobs["b"]
    cause = Analysis(seen, configure().default_rules.snapshot).diagnose(job).cause
    return cause, job.reason and job.reason.code, job.reason and job.reason.detail, seen


@pytest.mark.parametrize("form", FORMS.values(), ids=FORMS)
@pytest.mark.parametrize(("holder", "code"), [("ada", "limit_user"), ("group staff", "limit_global")])
def test_each_kind_of_limit(form, holder, code):
    def told(state="Accepted", **limit):
        own, shared = (usage(form, **limit), usage(form))[:: 1 if holder == "ada" else -1]
        users = [{"userName": "ada", "groups": {"first": "staff", "second": "staff"}, "queues": own}]
        return outcome(users, [{"groupName": "staff", "queues": shared}], state)[:3]

    assert told(applications=1) == ("quota", code, f"{holder} may run 1 application in root.q")
    assert told(applications=1, path="root") == ("quota", code, f"{holder} may run 1 application in root")
    assert told(most={"vcore": 3000}) == ("quota", code, f"{holder}'s quota has 2 of 3 CPUs in use")
    assert told(most=ONE) == ("bad_request", "bad_resreq", f"it alone needs 2 CPUs, and {holder}'s quota is 1")
    assert told(most={"vcore": 0, "memory": 1})[0] == "bad_request"
    within = [{"applications": 2}, {"most": {"vcore": 4000}}, {"most": {"vcore": 0}}, {"most": {"memory": 1}}]
    assert {told(**limit)[0] for limit in (*within, {"applications": 1, "state": "Running"})} == {"not_started"}


def test_only_the_group_that_an_application_is_counted_against_limits_it():
    full = [{"groupName": "staff", "queues": usage(FORMS["1.7 and later"], applications=1)}]
    assert outcome([{"userName": "ada", "groups": {"first": "staff", "second": "*"}}], full)[0] == "not_started"


def test_the_owners_own_limit_comes_before_the_queues():
    users = [{"userName": "ada", "queues": usage(FORMS["1.7 and later"], most=TWO)}]
    assert outcome(users, queue={"maxResource": TWO, "allocatedResource": TWO})[1] == "limit_user"


@pytest.mark.parametrize(
    ("users", "groups"),
    [((500, b""), []), (b"[{", []), ([{"userName": "ada", "groups": {"second": "staff"}}], (404, b""))],
)
def test_limits_that_cannot_be_read_are_told_and_the_scheduler_is_not_blamed(users, groups):
    cause, *_, seen = outcome(users, groups)
    assert (cause, ["cannot be read" in gap for gap in seen.gaps]) == ("cannot_tell", [True])


def test_a_bad_record_costs_only_itself():
    good = {"userName": "ada", "queues": usage(FORMS["1.7 and later"], applications=1)}
    cause, *_, seen = outcome([{"userName": "lin", "queues": 7}, good])
    assert (cause, seen.refused) == ("quota", 1)
