"""A live Slurm cluster: cpu[1-6] in batch, cpu[1-2] in short too, and gpu[1-2] with four GPUs each in gpu."""

import os
import shlex
import shutil
import socket
import subprocess
import tempfile
from contextlib import suppress
from pathlib import Path

from tests.support.processes import accepts, environment, wait_until

SCRIPT = Path(__file__).parent.parent / "labs/slurm-lab"
PORTS = 20
EAGER = "batch_sched_delay=0,sched_min_interval=0"


def as_user(user):
    return ["setpriv", f"--reuid={user}", "--regid=nogroup", "--clear-groups"]


def claim_ports():
    """A socket that holds the port after a free block, so that labs that start together take different blocks."""
    for first in range(17000, 20000, PORTS + 1):
        with suppress(OSError):
            claim = socket.create_server(("127.0.0.1", first + PORTS))
            if not any(map(accepts, range(first, first + PORTS))):
                return claim
            claim.close()
    raise AssertionError("no ports are free for a lab")


class Lab:
    def __init__(self, conf="", **options):
        assert os.geteuid() == 0, "the lab needs root: run scripts/test-lab"
        self.folder = Path(tempfile.mkdtemp(prefix="lab"))
        self.folder.chmod(0o755)
        self._dir = self.folder / "slurm"
        self._claim = claim_ports()
        port = self._claim.getsockname()[1] - PORTS
        (self.folder / "extra.conf").write_text(conf.format(spare_port=port + 12) + "\n")
        self.env = {}
        self.control(
            "up", env={"SLURM_LAB_PORT": str(port), "SLURM_LAB_CONF": str(self.folder / "extra.conf")} | options
        )
        exports = dict(shlex.split(line)[1].split("=", 1) for line in self.control("env").splitlines())
        self.url = exports["SLURMRESTD_URL"]
        self.env = {"SLURM_CONF": exports["SLURM_CONF"], "LAB_TOKEN": exports["SLURM_LAB_TOKEN"]}

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.control("down")
        shutil.rmtree(self.folder)
        self._claim.close()

    def control(self, verb, *arguments, env=None):
        return self.run(SCRIPT, verb, self._dir, *arguments, env=env)

    def run(self, *command, env=None):
        done = subprocess.run(command, env=environment(self.env | (env or {})), capture_output=True, cwd="/")
        assert done.returncode == 0, done
        return done.stdout.decode(errors="replace").strip()

    def cluster_toml(self, transport="text", name="lab", extra=""):
        rest = f'url = "{self.url}"\ntoken_env = "LAB_TOKEN"\n' if transport == "rest" else ""
        return f'[[cluster]]\nname = "{name}"\nscheduler = "slurm"\n{rest}{extra}\n'

    def submit(self, options="", command="sleep 900", user="nobody", name="job"):
        arguments = ["--parsable", "-o", "/dev/null", "-t", "20", "-J", name, "--wrap", command, *shlex.split(options)]
        return self.run(*as_user(user), "sbatch", *arguments)

    def start(self, options="", **more):
        job = self.submit(options, **more)
        wait_until(lambda: "RUNNING" in self.field(job, "%T"), f"job {job} to start")
        return job

    def schedule(self, on, more=""):
        """Turns scheduling on, at its quickest, or off."""
        every = 1 if on else -1
        with Path(self.env["SLURM_CONF"]).open("a") as conf:
            print(f"SchedulerParameters=sched_interval={every},bf_interval={every},{EAGER}{more}", file=conf)
        self.run("scontrol", "reconfigure")

    def field(self, job, code):
        return self.run("squeue", "-a", "-h", "-t", "all", "-j", job, "-o", code)

    def update(self, settings):
        self.run("scontrol", "update", *shlex.split(settings))

    def drain(self, nodes, reason="bad DIMM"):
        self.run("scontrol", "update", f"nodename={nodes}", "state=drain", b"reason=" + os.fsencode(reason))

    def reset(self):
        if jobs := self.run("squeue", "-a", "-h", "-o", "%F").split():
            self.run("scancel", *set(jobs))
        wait_until(lambda: not self.run("squeue", "-a", "-h"), "the jobs to end")
        for line in self.run("scontrol", "-o", "show", "reservation").splitlines():
            if line.startswith("ReservationName="):
                self.run("scontrol", "delete", line.split()[0])
        for node in set(self.run("sinfo", "-h", "-N", "-t", "drain,down", "-o", "%N").split()):
            self.update(f"nodename={node} state=resume")
        for partition in ("batch", "short", "gpu"):
            self.update(f"partitionname={partition} state=up")
        wait_until(lambda: self.run("sinfo", "-h", "-o", "%t") == "idle", "idle nodes")
