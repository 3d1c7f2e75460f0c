"""What the benchmarks share."""

import os
import statistics
import subprocess
import time
from dataclasses import dataclass
from pathlib import Path

from tests.support.processes import SCHEDWATCH, environment


@dataclass
class Cost:
    wall: float
    cpu: float
    peak_mib: float


def cost_of(*arguments, env=None, runs=3, statuses=(0, 1, 2), errors=None):
    """The median cost of a command, its children included."""
    costs = []
    for _ in range(runs):
        started = time.perf_counter()
        process = subprocess.Popen(
            [SCHEDWATCH, *map(str, arguments)], env=environment(env), stdout=subprocess.DEVNULL, stderr=errors
        )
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


def cpu_seconds(pids):
    """Their own, without their children's."""
    fields = (Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split() for pid in pids)
    return sum(int(each[11]) + int(each[12]) for each in fields) / os.sysconf("SC_CLK_TCK")


def memory_mib(pids, field="VmRSS"):
    lines = (line for pid in pids for line in Path(f"/proc/{pid}/status").read_text().splitlines())
    return sum(int(line.split()[1]) for line in lines if line.startswith(field)) / 1024
