"""StepFun's InfiniteHBD trace: a year of real faults on 400 GPU servers."""

import json
from collections import Counter, defaultdict
from datetime import timedelta

from msgspec.structs import replace

from schedwatch.model.hostlist import expand
from schedwatch.model.observation import Node, Observation
from schedwatch.replay.pipeline import Pipeline
from tests.support.captures import corpus
from tests.support.world import START, configure

POLL, THRESHOLD, COOLDOWN, FORGET = 30, 60, 300, 600


def outages(events):
    """By node, the spans in which it had any fault, in seconds."""
    open_faults, began, spans = Counter(), {}, defaultdict(list)
    for event in events:
        node, at = event["node_id"], round(event["event_time"] * 86400)
        open_faults[node] += 1 if event["event_type"] == "fault_start" else -1
        if open_faults[node] > 0:
            began.setdefault(node, at)
        elif node in began:
            spans[node].append((began.pop(node), at))
    assert not began
    return spans


def test_no_fault_that_outlasts_the_threshold_goes_untold_or_is_told_late():
    spans = outages(json.loads((corpus() / "samples/traces/infinitehbd/fault_trace.json").read_text()))
    names = [*spans, *(f"sound{index}" for index in range(400 - len(spans)))]
    up = {name: Node(name=name, state="up", capacity={"gpu": 8}) for name in names}
    # Polls every 30 s, but only while a timer can run: a year of unchanged polls would add nothing.
    edges = {at - at % POLL for each in spans.values() for span in each for at in span}
    polls = sorted({edge + offset for edge in edges for offset in range(0, FORGET + 3 * POLL, POLL)})
    pipeline, told, severities = Pipeline(configure().rules_of), defaultdict(list), Counter()
    for now in polls:
        out = [name for name, each in spans.items() if any(start <= now < end for start, end in each)]
        nodes = up | {name: replace(up[name], state="down") for name in out}
        step = pipeline.step(Observation(cluster="hbd", at=START + timedelta(seconds=now), nodes=nodes))
        for notice in step.judgement.notices:
            severities[notice.severity] += 1
            for name in expand(notice.new_nodes):
                told[name].append(now)

    delays = []
    for name, each in spans.items():
        episode_start = previous_end = -FORGET
        for start, end in each:
            # A node that fails again before it is forgotten is still in the outage that was told.
            episode_start = episode_start if start - previous_end < FORGET + POLL else start
            if end - start > THRESHOLD + POLL:
                first_told = min((at for at in told[name] if at >= episode_start), default=None)
                assert first_told is not None, (name, start)
                delays.append(first_told - start)
                previous_end = end
    print(f"{len(delays)} outages in {len(polls)} polls; the longest delay was {max(delays)} s")
    assert len(delays) == 564
    assert max(delays) <= POLL + THRESHOLD + COOLDOWN
    # Some node is out nearly all year, so most of these are news of one incident.
    assert 0 < severities["critical"] <= 5
    assert severities["critical"] + severities["warning"] <= 612
