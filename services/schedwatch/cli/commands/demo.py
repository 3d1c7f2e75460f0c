from argparse import Namespace
from pathlib import Path

import schedwatch.replay
from schedwatch.cli.config import parse_config
from schedwatch.cli.output import warn
from schedwatch.model import words
from schedwatch.notify.receivers.terminal import render_notice
from schedwatch.replay.pipeline import Pipeline
from schedwatch.replay.recording import FeedFile, read_observations

RECORDING = Path(schedwatch.replay.__file__).with_name("demo.jsonl.zst")


def demo(arguments: Namespace) -> int:
    pipeline = Pipeline(parse_config({}, Path(), Path()).rules_of)
    if not arguments.json:
        print("A recording of real clusters going wrong and recovering, judged with the default settings.\n")
    times, notices = [], 0
    for observation in read_observations(FeedFile(RECORDING, warn), "demo"):
        times.append(observation.at)
        for notice in pipeline.step(observation).judgement.notices:
            notices += 1
            print(render_notice(notice, json=arguments.json))
    if not arguments.json:
        print(f"{words.plural(len(times), 'poll')} over {words.duration(times[-1] - times[0])} gave {notices} notices.")
        print("Next, on a login node: schedwatch check")
    return 0
