"""Usage: chaos [FAULTS] [SEED]"""

import sys
import tempfile
import time
from pathlib import Path

from tests.support.chaos import Chaos


def main(faults=200, seed=1):
    started, folder = time.monotonic(), Path(tempfile.mkdtemp(prefix="chaos"))
    print(f"Logs are kept in {folder}", flush=True)
    with Chaos(folder, 50, int(seed)) as chaos:
        outcome = chaos.run(int(faults))
    print(
        f"{outcome.faults.total()} faults over 50 clusters in {time.monotonic() - started:.0f} s: {dict(outcome.faults)}"
    )
    print(f"First half: {outcome.expected} notices were due; {outcome.not_compared} clusters could not be compared")
    print(f"{outcome.repeated} deliveries were repeats under the same id")
    for name, found in outcome.failures.items():
        print(f"{name}: {len(found)}", *found[:10], sep="\n  ")
    return any(outcome.failures.values())


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
