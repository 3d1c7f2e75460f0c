"""The diagnosis, judged by the Slurm on PATH: judge [FIRST_SEED [CLUSTERS [REQUESTS_ON_EACH]]]. It needs root."""

import subprocess
import sys

from tests.judge.rounds import TRANSPORTS, play_rounds


def main(first_seed=1000, clusters=12, requests=25):
    result = play_rounds(range(first_seed, first_seed + clusters), requests)
    counts, release = result.counts, subprocess.check_output(["slurmctld", "-V"], text=True).strip()
    print(f"{release}, seeds {first_seed} to {first_seed + clusters - 1}")
    print(f"{counts['requests']} requests, of which Slurm started {counts['started']}")
    print(f"{counts['never']} checked on the empty cluster, and {counts['suggestions']} suggestions submitted")
    for transport in TRANSPORTS:
        print(f"cannot_tell through {transport}: {result.share_untold(transport):.1%}")
    print(f"{len(result.mistakes)} wrong", *result.mistakes, sep="\n")
    return bool(result.mistakes)


if __name__ == "__main__":
    sys.exit(main(*map(int, sys.argv[1:])))
