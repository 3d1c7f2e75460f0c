import asyncio
from argparse import Namespace

from schedwatch.cli.config import Config, load_config
from schedwatch.cli.wiring import run_until_stopped
from schedwatch.ingest.source import ClusterSettings, observe
from schedwatch.replay.pipeline import Pipeline
from schedwatch.replay.recording import Recorder


def record(arguments: Namespace) -> int:
    config = load_config(arguments.config)
    with Recorder(arguments.file) as recorder:
        run_until_stopped(_poll(config, config.select(arguments.cluster)[0], recorder))
    return 0


async def _poll(config: Config, cluster: ClusterSettings, recorder: Recorder) -> None:
    source, pipeline = cluster.open(), Pipeline(config.rules_of)
    while True:
        recorder.write(pipeline.remember(await observe(source, cluster)))
        await asyncio.sleep(cluster.poll.total_seconds())
