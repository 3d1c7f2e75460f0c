"""Slurm's own accounting judges the report's waits, and the story of a job."""

import json
import statistics
import time
from collections import defaultdict
from datetime import datetime

from tests.support.processes import schedwatch, wait_until
from tests.support.slurm_lab import Lab


def test_waits_agree_with_sacct(write, launch):
    with Lab("MinJobAge=5", SLURM_LAB_DBD="1") as lab:
        lab.schedule(True)
        config = write('listen = "127.0.0.1:0"\n' + lab.cluster_toml(extra='poll = "1s"'))

        def ask(*arguments):
            return json.loads(schedwatch(*arguments, "--json", "-c", config, env=lab.env).stdout or "{}")

        watcher = launch("run", "-c", config, env=lab.env)
        wait_until(lambda: ask("status").get("history", {}).get("since"), "the first poll")
        lab.drain("cpu6")
        stuck = lab.submit("-w cpu6", "exit 3")
        for queue, node in [("batch", "cpu5")] * 4 + [("gpu", "gpu1")] * 3:
            lab.submit(f"-p {queue} -w {node} --exclusive", "sleep 2")
        lab.submit("--array=1-5 -w cpu4 --exclusive", "sleep 1")
        lab.submit(f"-d afterany:{stuck}", "true")
        lab.run("scancel", lab.submit("--hold"))
        time.sleep(6)
        watcher.kill()
        watcher.start()
        watcher.wait_for("started")
        time.sleep(4)
        lab.update("nodename=cpu6 state=resume")
        wait_until(lambda: not lab.run("squeue", "-a", "-h"), "the jobs to end", 90)
        time.sleep(2)

        def accounted():
            rows = lab.run(
                "sacct",
                "-a",
                "-X",
                "-n",
                "-P",
                "-s",
                "CD,F",
                "-S",
                "now-1hour",
                "-E",
                "now",
                "-o",
                "Partition,Eligible,Start",
            )
            return len(rows := [row.split("|") for row in rows.splitlines()]) == 14 and rows

        waits = defaultdict(list)
        for queue, *times in wait_until(accounted, "the accounting"):
            eligible, start = map(datetime.fromisoformat, times)
            waits[queue].append((start - eligible).total_seconds())
        (report,) = ask("report", "--since", "1h")["clusters"]
        job = ask("why", stuck)["clusters"][0]["job"]

    assert {
        each["queue"]: (each["started"], each["median_seconds"], each["p95_seconds"]) for each in report["queues"]
    } == {
        queue: (len(own), round(statistics.median(own)), round(statistics.quantiles(own, n=20, method="inclusive")[-1]))
        for queue, own in waits.items()
    }
    assert [(each["name"], each["failures"], each["still_out"]) for each in report["nodes"]] == [("cpu6", 1, False)]
    assert (job["state"], job["exit_code"], job["nodes"]) == ("failed", 3, "cpu6")
    assert next(iter(job["story"]["seconds_by_cause"])) == "nodes_unhealthy"
