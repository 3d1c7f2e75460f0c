"""Records the demo: real Slurm and Kubernetes clusters that go wrong and recover, at the default pace.

It takes 78 minutes. As root, with what scripts/test-lab installs on PATH: python -m tests.labs.record_demo FILE
"""

import sys
import tempfile
import time
from pathlib import Path

from tests.support import kube
from tests.support.kube_lab import KubeLab
from tests.support.processes import Daemon
from tests.support.slurm_lab import Lab


def main(output):
    with Lab() as slurm, KubeLab() as cloud, tempfile.TemporaryDirectory() as scratch:

        def submit(user, name, options, command="sleep 9000"):
            slurm.submit(f"-t 180 {options}", command, user, name)

        def at_minute(minute):
            time.sleep(max(0, started + 60 * minute - time.monotonic()))

        submit("daemon", "relax", "-N 2 -n 32 -w cpu[1-2]")
        submit("bin", "assemble", "-n 8 -w cpu4")
        submit("games", "render", "-n 8 -w cpu5")
        submit("daemon", "pretrain", "-p gpu -n 16 --gres=gpu:4 -w gpu2")
        cloud.create(*(kube.node(f"worker-{index}") for index in range(1, 7)))
        cloud.create(*(kube.pod(f"etl-{index}", "4") for index in range(8)), kube.pod("report", "12"))
        config = Path(scratch, "config.toml")
        config.write_text(slurm.cluster_toml(name="hpc", extra='timeout = "20s"') + cloud.cluster_toml("cloud"))
        recorder, started = Daemon(Path(scratch), "record", output, "--config", config, env=slurm.env), time.monotonic()

        at_minute(1)
        slurm.drain("gpu1", "Xid 79: GPU has fallen off the bus")
        submit("bin", "finetune", "-p gpu -n 8 --gres=gpu:2")
        submit("games", "sweep", "-p gpu --gres=gpu:1 --array=0-9", "sleep 20")
        at_minute(8)
        cloud.set_ready("worker-3", "Unknown", "Kubelet stopped posting node status.")
        at_minute(18)
        cloud.set_ready("worker-3", "True")
        for user in ("daemon", "bin", "games"):
            submit(user, "align", "-w cpu3 --array=1-6", "sleep 5; exit 7")
            submit(user, "align", "-w cpu6 --array=1-2", "sleep 5")
        at_minute(41)
        slurm.control("stop", "slurmctld")
        at_minute(45)
        slurm.control("start", "slurmctld")
        at_minute(63)
        cloud.kubectl("delete", "pod", "report")
        slurm.update("nodename=gpu1 state=resume")
        slurm.run("scancel", "--name=pretrain")
        at_minute(78)
        recorder.stop()


if __name__ == "__main__":
    main(sys.argv[1])
