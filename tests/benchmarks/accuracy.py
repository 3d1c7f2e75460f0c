"""Scores the pipeline on synthetic histories. Usage: accuracy [FIRST_SEED] [SEEDS]"""

import sys
from concurrent.futures import ProcessPoolExecutor
from functools import partial

from tests.support import histories


def main(first=1000, count=50):
    seeds = range(int(first), int(first) + int(count))
    found = right = alarmed = 0
    with ProcessPoolExecutor() as pool:
        for story in histories.FAULTS:
            scores = dict(zip(seeds, pool.map(partial(histories.score_fault, story), seeds), strict=True))
            hits, explained = (sum(column) for column in zip(*scores.values(), strict=True))
            found, right = found + hits, right + explained
            wrong = [seed for seed, (_, correct) in scores.items() if not correct]
            print(f"{story.__name__:32} found {hits:3}, right cause {explained:3}", wrong or "")
        for story in histories.LOOK_ALIKES:
            alarms = zip(seeds, pool.map(partial(histories.false_alarms, story), seeds), strict=True)
            wrong = {seed: notices[0].scenario for seed, notices in alarms if notices}
            alarmed += len(wrong)
            print(f"{story.__name__:32} warnings in {len(wrong):3}", wrong or "")
    faults, healthy = len(histories.FAULTS) * len(seeds), len(histories.LOOK_ALIKES) * len(seeds)
    print(f"Of {faults} faults, {found / faults:.1%} were found and {right / faults:.1%} had the right cause.")
    print(f"Of {healthy} healthy histories, {alarmed} gave a warning.")


if __name__ == "__main__":
    main(*sys.argv[1:])
