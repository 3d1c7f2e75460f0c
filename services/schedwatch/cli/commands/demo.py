import asyncio
import sys
from argparse import Namespace
from pathlib import Path

import msgspec

import schedwatch.replay
from schedwatch.cli.config import Config, parse_config
from schedwatch.cli.output import warn
from schedwatch.cli.wiring import run_until_stopped, scratch_store
from schedwatch.model import words
from schedwatch.model.observation import Observation
from schedwatch.notify.receivers.terminal import render_notice
from schedwatch.replay.pipeline import Pipeline
from schedwatch.replay.recording import FeedFile, read_observations

RECORDING = Path(schedwatch.replay.__file__).with_name("demo.jsonl.zst")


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
    from schedwatch.cli.dashboard import access_of, address_of, reader_of
    from schedwatch.detect.service import DetectService
    from schedwatch.notify.service import NotifyService
    from schedwatch.snapshot.service import SnapshotService
    from schedwatch.store import Change, polls
    from schedwatch.telemetry.endpoints import listening
    from schedwatch.web.pages import add_dashboard

    bus, store, address, app = LocalBus(), scratch_store(), address_of(listen), web.Application()
    reader = reader_of(config, sorted({look.cluster for look in looks}), store)
    reader.frozen_at = looks[-1].at
    bus.subscribe(OBSERVATIONS, "web", reader.offer)
    SnapshotService(bus, lambda name: config.rules_of(name).snapshot)
    DetectService(bus, store, lambda name: config.rules_of(name).tunings)
    NotifyService([], config.for_receivers, bus, store)
    for look in looks:
        stamp = polls.Stamp(at=look.at, written_at=look.at, interval_seconds=30, error=look.error)
        await store.commit(Change(put={polls.stamp_key(look.cluster): msgspec.json.encode(stamp)}))
        await bus.publish(OBSERVATIONS, look)
    add_dashboard(app, reader, access_of(config, reader, address))
    async with listening(app, address) as url:
        print(f"\nIts dashboard, at the worst moment: {url}  (Ctrl-C ends it)", flush=True)
        await asyncio.Event().wait()
