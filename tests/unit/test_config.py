from datetime import timedelta

import pytest

from schedwatch.cli.config import load_config
from schedwatch.model.errors import ConfigError
from tests.support.world import configure

CLUSTER = '[[cluster]]\nname = "alpha"\nscheduler = "slurm"\n'


@pytest.mark.parametrize(
    ("toml", "message"),
    [
        ('nats_ur = "x"', "unknown key nats_ur; did you mean nats_url?"),
        (CLUSTER + 'pol = "5s"', "unknown key cluster.alpha.pol; did you mean poll?"),
        (CLUSTER + 'tokn_env = "T"', "did you mean token_env?"),
        ("[detect.pend_stal]", "unknown key detect.pend_stal; did you mean pend_stall?"),
        ("[detect.exit_burst]\ncont = 3", "unknown key detect.exit_burst.cont; did you mean count?"),
        ('[detect.exit_burst]\ncount = "3"', "detect.exit_burst.count: expected a whole number, got a quoted string"),
        ("[detect.exit_burst]\ncount = 0", "detect.exit_burst.count: expected a whole number >= 1"),
        ("[detect]\ncooldown = 30", "detect.cooldown: 30 is not a duration"),
        ('[detect]\nnotify_on = "all"', "use one of: news, any_change"),
        ('[detect.pend_stall.queue.gpu]\naftr = "1h"', "detect.pend_stall.queue.gpu.aftr; did you mean after?"),
        ('[detect.worker_health]\nexpected_reasons = ["("]', "is not a regular expression"),
        ('nats_url = "nats://x"', "give both nats_url and redis_url, or neither"),
        ('namespace = "a.b"', "a namespace holds only"),
        ('listen = "8080"', 'write it like "127.0.0.1:8080"'),
        ('[cluster]\nname = "a"', "write each cluster as [[cluster]]"),
        ('[[cluster]]\nname = "a"\nscheduler = "slrum"', "did you mean slurm?"),
        ('[[cluster]]\nname = "a"\nschedular = "slurm"', "did you mean scheduler?"),
        ('[[cluster]]\nscheduler = "slurm"', "cluster.1 needs the key name"),
        (CLUSTER + CLUSTER, "two clusters are named alpha"),
        (CLUSTER + 'url = "alpha:6820"', "url must look like http://HOST:PORT"),
        (CLUSTER + 'url = "http://a"\napi_version = "v0.0.36"', "v0.0.37 to v0.0.45"),
        (CLUSTER + 'url = "http://a"\ntoken = "a"\ntoken_env = "B"', "has token and token_env; keep one"),
        ('[[receiver]]\nname = "ops"\ntype = "webhook"', "receiver.ops needs the key url"),
    ],
)
def test_a_mistake_is_named(toml, message):
    with pytest.raises(ConfigError) as raised:
        configure(toml)
    assert message in str(raised.value)


@pytest.mark.parametrize(
    "toml",
    [
        CLUSTER + 'url = "http://me:hunter2@a"',
        CLUSTER + 'url = "http://a"\ntoken_env = "ey.hunter2.x"',
        CLUSTER + 'token = { a = "hunter2" }',
    ],
)
def test_an_error_does_not_quote_a_secret(toml):
    with pytest.raises(ConfigError) as raised:
        configure(toml)
    assert "hunter2" not in str(raised.value)


def test_the_narrowest_setting_wins():
    config = configure(
        '[detect]\ncooldown = "1m"\n[detect.pend_stall]\nafter = "2h"\n[detect.pend_stall.queue.gpu]\nafter = "6h"\n'
        + CLUSTER
        + '[cluster.detect]\ncooldown = "2m"\n[cluster.detect.pend_stall.queue.debug]\nafter = "5m"\n'
    )
    own, others = config.rules_of("alpha"), config.rules_of("beta")
    assert [own.snapshot.stall_threshold(queue).total_seconds() for queue in ("batch", "gpu", "debug")] == [
        7200,
        21600,
        300,
    ]
    assert others.snapshot.stall_threshold("debug") == timedelta(hours=2)
    assert own.tunings["pend_stall"].of("gpu").cooldown == timedelta(minutes=2)
    assert others.tunings["util_skew"].cluster.cooldown == timedelta(minutes=1)


def test_a_file_from_windows_reads_the_same_and_its_paths_are_its_own(write, tmp_path):
    write("s3cret\r\n", "jwt")
    toml = CLUSTER + 'url = "http://a"\ntoken_file = "jwt"\n'
    config = load_config(write(b"\xef\xbb\xbf" + toml.replace("\n", "\r\n").encode()))
    assert config.clusters[0].token.reveal() == "s3cret"
    assert config.state_dir == tmp_path / "state"
