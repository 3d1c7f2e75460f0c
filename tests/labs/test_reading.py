import json
import shlex
from datetime import UTC, datetime
from functools import partial

import pytest

from schedwatch.schedulers.slurm.commands import SlurmCommands
from schedwatch.schedulers.slurm.settings import SlurmSettings
from tests.support import slack
from tests.support.processes import error_line, get, schedwatch, wait_until
from tests.support.slurm_lab import Lab, as_user

LONG_NAME = "a" * 60
CONF = f"""
NodeName={LONG_NAME} NodeHostname=localhost NodeAddr=127.0.0.1 Port={{spare_port}} State=DOWN Reason=unplugged
PartitionName=secret Nodes=gpu2,{LONG_NAME} Hidden=YES MaxNodes=1
"""
AT_ONCE = '[detect.pend_stall]\nafter = "0s"\ntop = 50\n[detect.worker_health]\nafter = "0s"\n'
HOSTILE = ["line\nbreak", "<!channel>", b"caf\xe9\xff", "a\x1fb\x1e\n9\x1f9", "\x1b[2J|,"]


@pytest.fixture(scope="module")
def lab():
    with Lab(CONF) as lab:
        lab.start("-N 2 -n 4 -p short")
        lab.start("-p secret --gpus=3")
        lab.start("-p gpu --gpus-per-task=1 -n 2 -w gpu1")
        lab.start("--array=0-99%2 --mem=2G")
        lab.submit("-p gpu,secret --gres=gpu:a100:4")
        lab.submit(f"-p gpu -N 2 --exclusive --array={','.join(str(index**2) for index in range(9))}")
        lab.submit("--begin=now+1hour")
        failed = lab.submit(command="exit 3")
        wait_until(lambda: lab.field(failed, "%T") == "FAILED", "a failure")
        lab.drain("cpu6", b"<!channel> caf\xe9 x=1")
        lab.run(
            "scontrol",
            *shlex.split("create reservation=later starttime=now+2days duration=60 user=root nodes=gpu1 flags=maint"),
        )
        for name in HOSTILE:
            lab.submit("-w cpu6", name=name)
        yield lab


def timeless(value):
    if isinstance(value, dict):
        return {key: timeless(each) for key, each in value.items() if key not in ("waited_seconds", "diagnostics")}
    return [timeless(each) for each in value] if isinstance(value, list) else value


def snapshots(lab, write, *clusters, env=None):
    result = schedwatch("check", "--json", "--config", write(AT_ONCE + "".join(clusters)), env=lab.env | (env or {}))
    assert result.stderr == ""
    return [timeless(cluster["snapshot"]) for cluster in json.loads(result.stdout)["clusters"]]


def assert_alike(read_both):
    """Two reads are two instants, and Slurm's backfill changes reasons in between."""
    for _ in range(5):
        first, second = read_both()
        if first == second:
            break
    assert first == second
    return first


def test_both_transports_give_the_same_snapshot(lab, write):
    snapshot = assert_alike(lambda: snapshots(lab, write, lab.cluster_toml("text", "a"), lab.cluster_toml("rest", "b")))
    assert snapshot["nodes"]["by_state"] == {"up": 7, "drained": 1, "down": 1}
    assert LONG_NAME in [group["nodes"] for group in snapshot["nodes"]["unhealthy"]]
    assert snapshot["resources"]["gpu"] == {"total": 8, "allocated": 5}
    assert (snapshot["pending"]["jobs"], snapshot["pending"]["tasks"]) == (
        4 + len(HOSTILE),
        98 + 1 + 9 + 1 + len(HOSTILE),
    )
    assert (snapshot["running"], snapshot["exits"]["by_status"]) == (5, {"exit code 3": 1})
    assert [queue["name"] for queue in snapshot["queues"]] == ["batch", "gpu", "secret", "short"]
    assert "gaps" not in snapshot


def test_an_ordinary_users_login_over_ssh_gives_the_same_numbers(lab, write):
    """Like ssh, the prefix joins its arguments for a shell that has a profile of its own."""
    profile = {"SLURM_TIME_FORMAT": "relative", "SQUEUE_FORMAT": "%i", "SQUEUE_USERS": "root", "SINFO_PARTITION": "gpu"}
    login = [
        *as_user("games"),
        "env",
        *(f"{key}={value}" for key, value in profile.items()),
        "sh",
        "-c",
        'sh -c "$*"',
        "ssh",
    ]
    remote = lab.cluster_toml(name="b", extra=f"command_prefix = {json.dumps(shlex.join(login))}")
    assert_alike(lambda: snapshots(lab, write, lab.cluster_toml(name="a"), remote, env=profile))


def test_hostile_text_pings_nobody(lab, write, launch):
    with slack.Slack() as server:
        receiver = f'[[receiver]]\nname = "ops"\ntype = "slack"\nurl = "{server.url}"\n'
        launch(
            "run", "--config", write(AT_ONCE + lab.cluster_toml() + receiver), "--listen", "127.0.0.1:0", env=lab.env
        )
        wait_until(lambda: any("&lt;!channel&gt;" in slack.words(message) for message in server.messages), "the notice")
    assert not any(map(slack.pings, server.messages))


@pytest.mark.parametrize("token", ["garbage", ""])
def test_a_bad_token_is_one_line(lab, token):
    assert "scontrol token" in error_line(schedwatch("check", lab.url, env={"SLURM_JWT": token}))


def test_with_private_data_jobs_are_said_to_be_hidden(write):
    with Lab("PrivateData=jobs") as lab:
        lab.start("-n 32", user="daemon")
        lab.start("-n 1", user="games")
        lab.drain("gpu1")
        config = write(lab.cluster_toml(extra=f'command_prefix = "{shlex.join(as_user("games"))}"'))
        result = schedwatch("check", "--config", config, env=lab.env)
    assert result.returncode == 3
    assert "jobs are hidden" in result.stdout
    assert "gpu1 is drained" in result.stdout


@pytest.mark.parametrize("setting", ["PrivateData=jobs,usage", "PrivateData=usage"])
def test_the_dashboard_shows_a_user_no_more_jobs_than_squeue_does(setting, write, launch):
    with Lab(setting) as lab:
        job = lab.start(user="daemon", name="merger-talks")
        public = job in lab.run(*as_user("games"), "squeue", "-h", "-o", "%i")
        assert public == ("jobs" not in setting)
        # Root's token sees every job, so only the configuration can tell.
        env = lab.env | {"LAB_TOKEN": lab.run("scontrol", "token")}
        for transport in ("text", "rest"):
            config = write(f'state_dir = "{transport}"\n' + lab.cluster_toml(transport))
            watcher = launch("run", "--config", config, "--listen", "127.0.0.1:0", env=env)
            url, route = watcher.wait_for("listening")["url"], f"/api/cluster/lab/job/{job}"
            curl = partial(lab.run, *as_user("games"), "curl", "-s", "-w", "%{http_code}", url + route)
            reply = wait_until(lambda curl=curl: not (said := curl()).endswith("404") and said, "the first poll")
            assert ("merger-talks" in reply, reply[-3:]) == ((True, "200") if public else (False, "401"))
            if not public:
                link = watcher.link().replace("/?", route + "?")
                wait_until(lambda link=link: "merger-talks" in get(link)[1], "the job")


async def test_a_cluster_at_work_is_asked_less_and_a_change_still_shows_at_the_next_poll(monkeypatch):
    async def run(commands, *command, **options):
        ran.append(command[0])
        return await real_run(commands, *command, **options)

    async def poll():
        lab.start()
        ran.clear()
        return (await source.read("lab", datetime.now(UTC)))[0]

    async def until_calm():
        for _ in range(10):
            await poll()
            if ran == ["sinfo", "squeue"]:
                return
        raise AssertionError(f"it still runs {ran}")

    real_run, ran = SlurmCommands.run, []
    monkeypatch.setattr(SlurmCommands, "run", run)
    with Lab() as lab:
        lab.schedule(True)
        monkeypatch.setenv("SLURM_CONF", lab.env["SLURM_CONF"])
        source = SlurmSettings(name="lab", scheduler="slurm").open(None)
        await until_calm()
        lab.update("partitionname=gpu state=down")
        assert (await poll()).queues["gpu"].state == "closed"
        await until_calm()
        lab.update("partitionname=short maxtime=7")
        assert (await poll()).queues["short"].max_seconds == 420
        await until_calm()
        lab.run(*shlex.split("scontrol create reservation=class starttime=now duration=9 nodes=gpu1 users=root"))
        wait_until(lambda: "resv" in lab.run("sinfo", "-h", "-p", "gpu", "-o", "%t"), "the reservation")
        assert list((await poll()).reservations) == ["class"]
        await source.close()
