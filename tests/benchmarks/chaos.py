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
    print(f"{outcome.expected} notices were due, and {outcome.repeated} deliveries were repeats under the same id")
    failures = {name: getattr(outcome, name) for name in ("lost", "unexpected", "conflicting", "false_resolves")}
    for name, ids in failures.items():
        print(f"{name}: {len(ids)}", *ids[:10])
    return any(failures.values())


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
