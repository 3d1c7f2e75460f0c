import asyncio
import sys
from argparse import Namespace
from pathlib import Path

import msgspec

from schedwatch.cli.output import warn
from schedwatch.config.loading import Config, parse_config
from schedwatch.model import words
from schedwatch.model.observation import Observation
from schedwatch.receivers.terminal import render_notice
from schedwatch.replay.pipeline import Pipeline
from schedwatch.replay.recording import FeedFile, read_observations
from schedwatch.runtime.connections import scratch_store
from schedwatch.runtime.signals import run_until_stopped

RECORDING = Path(__file__).parents[1] / "demo.jsonl.zst"


def demo(arguments: Namespace) -> int:
    config = parse_config({}, Path(), Path())
    pipeline, looks, open_counts, notices = Pipeline(config.rules_of), [], [], 0
    if not arguments.json:
        print("A recording of real clusters going wrong and recovering, judged with the default settings.\n")
    for observation in read_observations(FeedFile(RECORDING, warn), "demo"):
        step = pipeline.step(observation)
        looks.append(step.observation)
        incidents = (incident for record in pipeline.records.values() for incident in record.incidents)
        open_counts.append(sum(not incident.absent_since for incident in incidents))
        for notice in step.judgement.notices:
            notices += 1
            print(render_notice(notice, json=arguments.json))
    if not arguments.json:
        span = words.duration(looks[-1].at - looks[0].at)
        print(f"{words.plural(len(looks), 'poll')} over {span} gave {words.plural(notices, 'notice')}.")
        print("Next, on your own cluster: schedwatch check")
    if arguments.listen or (sys.stdout.isatty() and not arguments.json and not arguments.no_web):
        worst = max(range(len(looks)), key=lambda index: (open_counts[index], index))
        run_until_stopped(_show(config, looks[: worst + 1], arguments.listen or ""))
    return 0


async def _show(config: Config, looks: list[Observation], listen: str) -> None:
    """Runs the services up to the last of these looks, and holds their dashboard at that moment."""
    from aiohttp import web

    from schedwatch.bus import OBSERVATIONS
    from schedwatch.bus.local import LocalBus
    from schedwatch.delivery.notifier import Notifier
    from schedwatch.detection.detector import Detector
    from schedwatch.snapshot.service import SnapshotService
    from schedwatch.state import polls
    from schedwatch.store import Change
    from schedwatch.telemetry.endpoints import listening
    from schedwatch.web.mounting import access_of, address_of, reader_of
    from schedwatch.web.pages import add_dashboard

    bus, store, address, app = LocalBus(), scratch_store(), address_of(listen), web.Application()
    reader = reader_of(config, sorted({look.cluster for look in looks}), store)
    reader.frozen_at = looks[-1].at
    bus.subscribe(OBSERVATIONS, "web", reader.offer)
    SnapshotService(bus, lambda name: config.rules_of(name).snapshot)
    Detector(bus, store, lambda name: config.rules_of(name).tunings)
    Notifier([], config.for_receivers, bus, store)
    for look in looks:
        stamp = polls.LastPoll(at=look.at, written_at=look.at, interval_seconds=30, error=look.error)
        await store.commit(Change(put={polls.last_poll_key(look.cluster): msgspec.json.encode(stamp)}))
        await bus.publish(OBSERVATIONS, look)
    add_dashboard(app, reader, access_of(config, reader, address))
    async with listening(app, address) as url:
        print(f"\nIts dashboard, at the worst moment: {url}  (Ctrl-C ends it)", flush=True)
        await asyncio.Event().wait()
