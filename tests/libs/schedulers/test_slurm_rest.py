"""`check` and the reader, against captured replies that are served over HTTP."""

import asyncio
import json
import ssl
import time
from datetime import UTC, datetime

import pytest
import trustme

from schedwatch.model.settings import Duration, Secret
from schedwatch.schedulers.slurm.settings import SlurmSettings
from schedwatch.schedulers.source import observe
from tests.support import captures
from tests.support.http import Replies
from tests.support.processes import error_line, free_port, schedwatch
from tests.support.world import configure

JOBS, NODES = "/slurm/v0.0.45/jobs", "/slurm/v0.0.45/nodes"


def edited(replies, path, change):
    document = json.loads(replies[path])
    change(document[path.rsplit("/", 1)[1]])
    return replies | {path: json.dumps(document).encode()}


@pytest.mark.parametrize("folder", captures.api_folders(captures.DATA / "slurm"), ids=captures.label)
def test_capture_gives_its_figures(folder):
    captures.assert_gives_its_figures(folder)


def test_each_staged_wait_gets_its_cause():
    observation = captures.read_as_captured(captures.NEWEST / "pending_reasons/rest/v0.0.45")
    state, _ = captures.judged(observation, '[detect.pend_stall]\nafter = "0s"\ntop = 50')
    assert {job.id: job.cause for job in state.pending.most_starved} == {
        **{"7": "quota", "20": "license", "24": "queue_closed", "30": "nodes_unhealthy", "31": "reserved"},
        **dict.fromkeys(("8", "9", "13"), "bad_request"),
        **dict.fromkeys(("17", "18"), "never_fits"),
        **dict.fromkeys(("26", "27", "28", "29"), "full"),
    }


@pytest.mark.parametrize(
    ("scenario", "status"), [("healthy", 0), ("pending_reasons", 1), ("node_states", 1), ("private_data", 3)]
)
def test_check_exits_by_the_worst_that_it_finds(scenario, status):
    with Replies(captures.newest(scenario)) as server:
        assert schedwatch("check", server.url).returncode == status


def test_check_json_has_the_fixed_keys(write):
    with Replies(captures.newest("no_accounting")) as server:
        result = schedwatch("check", server.url, "--json", "--config", write('[detect.pend_stall]\nafter = "0s"'))
    (cluster,) = json.loads(result.stdout)["clusters"]
    assert cluster["snapshot"]["nodes"] == {"total": 8, "by_state": {"up": 8}}
    assert cluster["snapshot"]["resources"]["gpu"] == {"total": 8, "allocated": 5}
    first = cluster["snapshot"]["pending"]["most_starved"][0]
    assert (first["id"], first["queue"], first["reason"]) == ("9", "gpu", {"code": "no_resource", "raw": "Resources"})
    assert [(each["scenario"], each["scope"], each["count"]) for each in cluster["situations"]] == [
        ("pend_stall", "gpu", 2)
    ]


def test_one_cluster_that_cannot_be_read_does_not_hide_another(write):
    with Replies(captures.newest("healthy")) as server:
        urls = {"dead": f"http://127.0.0.1:{free_port()}", "fine": server.url}
        toml = "".join(
            f'[[cluster]]\nname = "{name}"\nscheduler = "slurm"\nurl = "{url}"\n' for name, url in urls.items()
        )
        result = schedwatch("check", "--json", env={"SCHEDWATCH_CONFIG": str(write(toml))})
    dead, fine = json.loads(result.stdout)["clusters"]
    assert (dead["snapshot"], dead["situations"][0]["scenario"], fine["snapshot"]["nodes"]["total"]) == (
        None,
        "no_data",
        8,
    )
    assert "connection refused" in error_line(result)


@pytest.mark.parametrize(
    ("reply", "advice"),
    [
        ((401, b"Authentication failure"), "renew the token in $SLURM_JWT"),
        ((511, {"jobs": [], "errors": [{"error": "Protocol authentication error"}]}), "renew the token"),
        ((200, {"jobs": [], "errors": [{"error": "Unable to contact slurm controller"}]}), "check that slurmctld"),
        ((200, {"errors": []}), "the reply has no jobs"),
        ((200, b'{"jobs": [{"job_id": 1, "name": "cut'), "cut short"),
        ((200, b'{"jobs": [', {"Content-Length": 9999}), "cut short"),
        ((200, b"<html>Sign in</html>"), "check the URL"),
        ((200, b"[" * 100_000), "check the URL"),
        ((302, b"", {"Location": "/elsewhere"}), "give the final address"),
    ],
)
def test_a_bad_reply_is_one_line_that_says_what_to_do(reply, advice):
    with Replies(captures.newest("healthy") | {JOBS: reply}) as server:
        result = schedwatch("check", server.url, "--log-level", "warning", env={"SLURM_JWT": "hunter2"})
    assert advice in error_line(result)
    assert "hunter2" not in result.stderr


@pytest.mark.parametrize(
    ("arguments", "advice"),
    [
        (["check", "alpha:6820"], "url must look like http://HOST:PORT"),
        (["check"], "cannot run sinfo"),
        (["check", "--config", "/nowhere.toml"], "cannot read /nowhere.toml"),
        (["check", "--jsno"], "--help"),
        (["serve", "detect"], "use run"),
    ],
)
def test_a_mistake_is_one_line_that_says_what_to_do(arguments, advice):
    assert advice in error_line(schedwatch(*arguments, env={"PATH": "/nowhere"}))


def test_tls(tmp_path):
    authority, context = trustme.CA(), ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    authority.issue_cert("127.0.0.1").configure_cert(context)
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")
    with Replies(captures.newest("healthy"), context) as server:
        assert "ca_file" in error_line(schedwatch("check", server.url))
        assert captures.read_url(server.url, ca_file=tmp_path / "ca.pem").error is None
        assert "cannot load ca_file" in captures.read_url(server.url, ca_file=tmp_path / "none.pem").error


def test_the_token_goes_with_its_users_name_and_requests_are_logged_without_it():
    token = "e30.eyJzdW4iOiJhZGEifQ.hunter2"
    with Replies(captures.newest("healthy")) as server:
        result = schedwatch("check", server.url, "--log-level", "debug", env={"SLURM_JWT": token})
    sent = {
        (each.path[:6], each.headers["X-SLURM-USER-NAME"], each.headers["X-SLURM-USER-TOKEN"])
        for each in server.requests
    }
    assert sent == {("/slurm", "ada", token), ("/ws/v1", None, None), ("/versi", None, None)}
    logged = [event for event in map(json.loads, result.stderr.splitlines()) if event["event"] == "request"]
    assert len(logged) == len(server.requests)
    assert all(event["seconds"] >= 0 for event in logged)
    assert "hunter2" not in result.stderr + result.stdout


def test_only_jobs_and_nodes_are_required():
    replies = captures.newest("no_accounting")
    state, _ = captures.judged(captures.read({path: replies[path] for path in (JOBS, NODES)}))
    assert {queue.name: queue.state for queue in state.queues} == dict.fromkeys(("batch", "gpu", "short"), "unknown")
    assert "partitions cannot be read" in state.gaps


def test_a_field_that_changes_type_is_named_and_is_never_a_zero():
    replies = captures.newest("healthy")
    every = edited(replies, NODES, lambda nodes: [node.update(alloc_cpus="4") for node in nodes])
    assert "alloc_cpus" in captures.read(every).error
    one = captures.read(edited(replies, JOBS, lambda jobs: jobs[1].pop("submit_time")))
    assert (len(one.jobs), one.refused) == (3, 1)
    assert "submit_time" in captures.judged(one)[1]["no_data", ""].evidence["error"]


def test_names_cannot_reach_the_terminal():
    with Replies(captures.newest("odd_text")) as server:
        output = schedwatch("check", server.url).stdout
    assert "3 of 8 nodes are drained" in output
    assert all(line.isprintable() for line in output.split("\n"))


def test_a_poll_times_out():
    with Replies({NODES: lambda: time.sleep(2) or b""}) as server:
        error = captures.read_url(server.url, timeout=Duration.parse("200ms"), token=Secret("token", value="t")).error
    assert error.startswith("no answer within 0.2 s")


def test_a_missing_secret_fails_only_its_own_poll():
    (cluster,) = configure(
        '[[cluster]]\nname = "a"\nscheduler = "slurm"\nurl = "http://127.0.0.1:1"\ntoken_env = "NO_SUCH"'
    ).clusters
    assert (
        captures.read_url(cluster.url, token=cluster.token).error == "cluster.a.token_env: $NO_SUCH is empty or not set"
    )


def test_later_polls_read_as_a_first_one_does_whatever_changes():
    def end_spoil_and_remove(jobs):
        jobs[0]["job_state"], jobs[1]["job_id"] = ["COMPLETED"], "x"
        del jobs[2]
        for job in jobs[3::2]:
            job["priority"]["number"], job["scheduled_nodes"] = 77, "cpu[1-2]"

    async def poll_each(server, stages):
        source, seen = SlurmSettings(name="lab", scheduler="slurm", url=server.url).open(None), []
        for server.replies in stages:
            seen += await source.read("lab", datetime.now(UTC))
        await source.close()
        return seen

    plain = captures.newest("pending_reasons")
    changed = edited(plain, JOBS, end_spoil_and_remove)
    stages = [plain, plain, changed, changed, plain]
    with Replies(plain) as server:
        seen = asyncio.run(poll_each(server, stages))
    assert [each.refused for each in seen] == [0, 0, 1, 1, 0]
    afresh = map(captures.read, stages)
    assert [(each.jobs, each.moving) for each in seen] == [(each.jobs, each.moving) for each in afresh]


def test_a_server_with_no_version_is_not_asked_for_all_of_them_at_every_poll():
    async def poll_each(server, stages):
        cluster = SlurmSettings(name="lab", scheduler="slurm", url=server.url)
        source, asked = cluster.open(None), []
        for server.replies in stages:
            server.requests.clear()
            (observation,) = await observe(source, cluster)
            asked.append(sum(each.path.endswith("/nodes") for each in server.requests))
        await source.close()
        return asked, observation.error

    old = captures.replies_of(captures.DATA / "slurm/22.05.8/no_accounting/rest/v0.0.38")
    with Replies({}) as server:
        asked, error = asyncio.run(poll_each(server, [{}] * 3 + [old] * 9))
    assert (asked[0], max(asked[1:]), asked[-1], error) == (9, 2, 1, None)


@pytest.mark.parametrize(("older_served", "needs"), [(True, (True, ())), (False, (False, ("exclusive",)))])
def test_jobs_come_from_the_last_version_that_shows_whether_they_are_exclusive(older_served, needs):
    replies = captures.newest("pending_reasons")
    older = edited(replies, JOBS, lambda jobs: [job.update(shared=["none"]) for job in jobs])[JOBS]
    found = captures.read(replies | ({"/slurm/v0.0.44/jobs": older} if older_served else {})).jobs["26"].needs
    assert (found.exclusive, found.unread) == needs
