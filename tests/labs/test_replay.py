"""A live run, its backtest and its replay give the same notices."""

import json

from tests.labs.test_story import DETECT, SERVICES, receiver_toml, tally
from tests.support.processes import schedwatch, wait_until
from tests.support.slurm_lab import Lab


def test_backtest_and_replay_give_the_notices_of_the_live_run(servers_toml, webhook, write, launch, tmp_path):
    recording = tmp_path / "live.zst"
    with Lab() as lab:
        detect = DETECT.replace('"20s"', '"8s"')
        poll = 'poll = "500ms"'
        rest = f'listen = "127.0.0.1:0"\n{detect}{lab.cluster_toml(extra=poll)}{receiver_toml(webhook)}'
        config = write(servers_toml + rest)
        recorder = launch("record", recording, "--since", "1h", "--config", config)
        live = [launch("run", "--config", config, env=lab.env)]
        lab.drain("cpu6")
        stalled = lab.submit("-w cpu6")
        lab.submit("--array=1-12", "exit 3")
        wait_until(lambda: len(tally(webhook, "opened")) == 3, "three openings")
        lab.run("scancel", stalled)
        lab.update("nodename=cpu6 state=resume")
        wait_until(lambda: len(tally(webhook, "resolved")) == 3, "three resolves")
        wait_until(
            lambda: schedwatch("backtest", recording, "--json", "-c", config).stdout.count("\n") >= 6, "the recorder"
        )
        assert [daemon.stop() for daemon in (*live, recorder)] == [0, 0]
    told = list(webhook.notices)
    assert [
        json.loads(line) for line in schedwatch("backtest", recording, "--json", "-c", config).stdout.splitlines()
    ] == told

    webhook.notices.clear()
    staging = write(servers_toml.replace('namespace = "', 'namespace = "staging-') + rest, "staging.toml")
    # Replay takes ingest's place. It comes first, or the watchdog would rightly miss ingest.
    assert schedwatch("replay", recording, "--speed", "max", "--config", staging).returncode == 0
    for name in SERVICES[1:]:
        launch("serve", name, "--config", staging)
    wait_until(lambda: len(webhook.notices) >= len(told), "the replayed notices")
    assert webhook.notices == [notice | {"replayed": True} for notice in told]
