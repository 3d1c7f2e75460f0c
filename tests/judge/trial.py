"""One random cluster, partly filled, on which requests are submitted."""

import random
import subprocess
import time

from tests.judge.draw import QOS, USERS, draw_cluster, draw_request, options_of
from tests.support.processes import environment, wait_until
from tests.support.slurm_lab import Lab, as_user

# The main scheduler has had its turn once a job has a reason. Backfill has its own within this time.
BACKFILL_SECONDS = 2.5


class Trial:
    def __init__(self, seed):
        self.rng = random.Random(seed)
        self.cluster = draw_cluster(self.rng)
        self.lab = Lab(self.cluster.conf, **self.cluster.options)

    def __enter__(self):
        return self

    def __exit__(self, *error):
        self.lab.__exit__(*error)

    def fill(self):
        """Gives the jobs that it has submitted."""
        if self.cluster.accounting:
            for name, limits in QOS.items():
                self.lab.run("sacctmgr", "-i", "add", "qos", name, limits)
            self.lab.run("sacctmgr", "-i", "add", "user", ",".join(USERS[1:]), "account=users")
            self.lab.run("sacctmgr", "-i", "modify", "user", ",".join(USERS), "set", f"qos+={','.join(QOS)}")
        self.lab.schedule(on=True)
        jobs = self.submit_random(self.rng.randint(7, 16), small=True)
        wait_until(lambda: all(self.state(job) != "PENDING None" for job in jobs), "Slurm to look at the jobs")
        time.sleep(BACKFILL_SECONDS)
        self.lab.run("scancel", "--state=PENDING", *jobs)
        return list(jobs)

    def submit_random(self, count, **how):
        """By id, requests that Slurm accepts, with their users."""
        jobs = {}
        while len(jobs) < count:
            drawn = draw_request(self.rng, self.cluster, **how), self.rng.choice(USERS)
            if job := self.submit(*drawn):
                jobs[job] = drawn
        return jobs

    def submit(self, request, user):
        """Empty if Slurm refuses it."""
        command = [*as_user(user), "sbatch", "--parsable", "-o", "/dev/null", "--wrap=sleep 3000", *options_of(request)]
        done = subprocess.run(command, env=environment(self.lab.env), capture_output=True, text=True, cwd="/")
        return done.stdout.strip()

    def state(self, job):
        return self.lab.field(job, "%T %r")

    def starts(self, request, user):
        """Whether Slurm starts it, when it alone waits. The cluster is then left as it was."""
        if not (job := self.submit(request, user)):
            return False
        deadline = None
        while (state := self.state(job)).startswith("PENDING") and (not deadline or time.monotonic() < deadline):
            if not deadline and state != "PENDING None":
                deadline = time.monotonic() + BACKFILL_SECONDS
            time.sleep(0.2)
        self.cancel(job)
        return not state.startswith("PENDING")

    def cancel(self, *jobs):
        self.lab.run("scancel", *jobs)
        wait_until(lambda: not self.lab.run("squeue", "-h", "-j", ",".join(jobs)), "the jobs to end", pause=0.2)
