"""What the benchmarks share."""

import os
import statistics
import subprocess
import time
from dataclasses import dataclass

from tests.support.processes import SCHEDWATCH, environment


@dataclass
class Cost:
    wall: float
    cpu: float
    peak_mib: float


def cost_of(*arguments, env=None, runs=3, statuses=(0, 1, 2)):
    """The median cost of a command, its children included."""
    costs = []
    for _ in range(runs):
        started = time.perf_counter()
        process = subprocess.Popen([SCHEDWATCH, *map(str, arguments)], env=environment(env), stdout=subprocess.DEVNULL)
        _, status, usage = os.wait4(process.pid, 0)
        process.returncode = os.waitstatus_to_exitcode(status)
        assert process.returncode in statuses, process
        costs.append((time.perf_counter() - started, usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024))
    return Cost(*map(statistics.median, zip(*costs, strict=True)))


def cpu_of(work, runs=3):
    def once():
        started = time.process_time()
        work()
        return time.process_time() - started

    return statistics.median(once() for _ in range(runs))
