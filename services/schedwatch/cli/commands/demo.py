import asyncio
import sys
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
from schedwatch.state import keys
from schedwatch.state.polls import LastPoll
from schedwatch.store import Change

RECORDING = Path(__file__).parents[1] / "demo.jsonl.zst"


def demo(listen: str | None, no_web: bool, json: bool) -> int:
    config = parse_config({}, Path(), Path())
    pipeline, observations, open_counts, notices = Pipeline(config.rules_of), [], [], 0
    if not json:
        print("A recording of real clusters going wrong and recovering, judged with the default settings.\n")
    for observation in read_observations(FeedFile(RECORDING, warn), "demo"):
        step = pipeline.step(observation)
        observations.append(step.observation)
        incidents = (incident for record in pipeline.records.values() for incident in record.incidents)
        open_counts.append(sum(not incident.absent_since for incident in incidents))
        for notice in step.judgement.notices:
            notices += 1
            print(render_notice(notice, json=json))
    if not json:
        span = words.duration(observations[-1].at - observations[0].at)
        print(f"{words.plural(len(observations), 'poll')} over {span} gave {words.plural(notices, 'notice')}.")
        print("Next, on your own cluster: schedwatch check")
    if listen or (sys.stdout.isatty() and not json and not no_web):
        worst = max(range(len(observations)), key=lambda index: (open_counts[index], index))
        run_until_stopped(_show(config, observations[: worst + 1], listen or ""))
    return 0


async def _show(config: Config, observations: list[Observation], listen: str) -> None:
    """Runs the services up to the last of these observations, and holds their dashboard at that moment."""
    from aiohttp import web

    from schedwatch.bus import NOTICES, OBSERVATIONS
    from schedwatch.bus.local import LocalBus
    from schedwatch.delivery.notifier import Notifier
    from schedwatch.detect import service as detect
    from schedwatch.query.query import Query
    from schedwatch.runtime.process import Process
    from schedwatch.snapshot import service as snapshot
    from schedwatch.telemetry.endpoints import listening
    from schedwatch.web.mounting import access_of
    from schedwatch.web.pages import add_dashboard

    bus, store, app = LocalBus(), scratch_store(), web.Application()
    process = Process(config, (), bus, store, listen)
    clusters = sorted({each.cluster for each in observations})
    query = Query(config, store, clusters=clusters, frozen_at=observations[-1].at)
    bus.subscribe(OBSERVATIONS, "web", query.offer)
    snapshot.start(process)
    detect.start(process)
    # The pages need each incident's history, but the notices have been printed already.
    bus.subscribe(NOTICES, "notify", Notifier([], config.for_receivers, bus, store).handle)
    for each in observations:
        last_poll = LastPoll(at=each.at, written_at=each.at, interval_seconds=30, error=each.error)
        await store.commit(Change(put={keys.last_poll(each.cluster): msgspec.json.encode(last_poll)}))
        await bus.publish(OBSERVATIONS, each)
    add_dashboard(app, query, access_of(config, query, process.address))
    async with listening(app, process.address) as url:
        print(f"\nIts dashboard, at the worst moment: {url}  (Ctrl-C ends it)", flush=True)
        await asyncio.Event().wait()
