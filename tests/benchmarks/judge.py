"""The diagnosis, judged by the Slurm on PATH: judge [FIRST_SEED [CLUSTERS [REQUESTS_ON_EACH]]]. It needs root."""

import subprocess
import sys

from tests.judge.rounds import TRANSPORTS, play_rounds


def main(first_seed=1000, clusters=12, requests=25):
    result = play_rounds(range(first_seed, first_seed + clusters), requests)
    release = subprocess.check_output(["slurmctld", "-V"], text=True).strip()
    print(f"{release}, seeds {first_seed} to {first_seed + clusters - 1}")
    result.report("Slurm", TRANSPORTS)
    return bool(result.mistakes)


if __name__ == "__main__":
    sys.exit(main(*map(int, sys.argv[1:])))
