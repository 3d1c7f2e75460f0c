"""A healthy live Slurm under untidy work must give no warning: quiet [MINUTES [SEED]]. It needs root.

It keeps a recording, so that other code or other settings can be backtested on the same work.
"""

import json
import random
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

from tests.support import feeds
from tests.support.http import Webhook
from tests.support.limit_rounds import await_changes, manage
from tests.support.processes import Daemon, schedwatch, wait_until
from tests.support.slurm_lab import Lab, as_user

USERS = ("daemon", "bin", "sys", "man")
CARELESS = "games"
# In turn. The plain requests wait until the node is idle, and it takes jobs meanwhile.
REBOOTS = {"cpu6": "", "gpu2": ""} | dict.fromkeys(
    ("cpu5", "cpu4", "cpu3", "cpu2", "cpu1", "gpu1"), "ASAP nextstate=resume"
)
# slurmd runs it, through a shell. The node stays away for longer than worker_health waits.
REBOOT_PROGRAM = r"""#!/bin/bash
slurmd=$PPID
until [[ $(</proc/$slurmd/comm) == slurmd ]]; do slurmd=$(awk '/^PPid/ { print $2 }' /proc/$slurmd/status); done
node=$(tr '\0' '\n' </proc/$slurmd/cmdline | grep -A1 -x -- -N | tail -1)
# Newer releases pass on none of slurmd's environment.
for name in SLURM_CONF PATH; do export "$(grep -z ^$name= /proc/$slurmd/environ | tr -d '\0')"; done
folder=$(dirname "$0")
setsid --fork bash -c 'kill $0; sleep 100; echo $1 >>$2/booted; exec slurmd -D -b -N $1' \
    "$slurmd" "$node" "$folder" </dev/null &>"$folder/slurmd-$node.txt"
# Newer releases kill this process group as it ends, so the child must have time to leave it.
sleep 5
"""
# The boot time of `slurmd -b` can move by a second, which Slurm would take for another reboot but for ReturnToService.
CONF = """
    PreemptType=preempt/qos
    PreemptMode=REQUEUE
    PriorityType=priority/multifactor
    PriorityWeightQOS=1000
    ResumeTimeout=600
    ReturnToService=2
    RebootProgram=
"""


class Work:
    """What the users of a healthy cluster do. The jobs only sleep."""

    def __init__(self, lab, rng):
        self._lab, self._rng = lab, rng
        manage(
            lab,
            "add qos spare Priority=1",
            "add qos scratch Priority=1 PreemptMode=cancel",
            "add qos urgent Priority=100 Preempt=spare,scratch",
            "add qos few MaxJobsPerUser=2",
            "add account optics GrpTRES=cpu=12",
            f"add user {','.join(USERS)},{CARELESS} account=users",
            f"add user {','.join(USERS)} account=optics",
            f"modify user {','.join(USERS)} set QOS=normal,spare,scratch,urgent,few DefaultQOS=normal",
        )
        await_changes(lab, "ready")

    def habits(self):
        """Each with the mean seconds between two of its kind."""
        return {
            self.single: 15,
            self.array: 200,
            self.wide: 400,
            self.chain: 300,
            self.over_a_limit: 300,
            self.preemption: 500,
            self.out_of_time: 500,
            self.second_thoughts: 300,
            self.failing_script: 100,
            self.failing_array: 900,
        }

    def _submit(self, name, options="", seconds=None, user=None):
        # A few of anyone's jobs fail.
        command = f"sleep {seconds or self._rng.randint(15, 200)}; exit $(($(od -An -N1 -tu1 /dev/urandom) < 10))"
        return self._lab.submit(f"-A users -t 5 {options}", command, user or self._rng.choice(USERS), name)

    def single(self):
        sizes = ("-c1", "-c4", "-c8", "-c2 --mem=30G", "-c2 -p short", "-c4 -p gpu --gres=gpu:1")
        self._submit(self._rng.choice(("align", "relax", "plot")), self._rng.choice(sizes))

    def array(self):
        tasks = f"--array=1-{self._rng.randint(8, 30)}{self._rng.choice(('', '%4'))}"
        self._submit("sweep", f"-c4 {tasks}", self._rng.randint(10, 50))

    def wide(self):
        self._submit("solve", self._rng.choice(("-N2 --exclusive", "-N3 -n24")), 60)

    def chain(self):
        user = self._rng.choice(USERS)
        self._submit("merge", f"--kill-on-invalid-dep=yes -d afterok:{self._submit('split', user=user)}", user=user)

    def over_a_limit(self):
        user = self._rng.choice(USERS)
        for options in ("-q few", "-A optics -c8") * 3:
            self._submit("fit", options, 50, user)

    def preemption(self):
        for qos in ("spare", "scratch") * 2:
            self._submit("filler", f"-p gpu --gres=gpu:2 -q {qos}", 120)
        self._submit("deadline", "-p gpu --gres=gpu:4 -q urgent --begin=now+20", 40)

    def out_of_time(self):
        self._submit("train", "-t 1", 600)

    def second_thoughts(self):
        user = self._rng.choice(USERS)
        self._submit("later", "--begin=now+120", user=user)
        self._submit("draft", "--hold", user=user)
        job = self._submit("oops", user=user)
        time.sleep(3)
        self._lab.run(*as_user(user), "scancel", job)

    def failing_script(self):
        """Its owner tries it again and again, at times on a node of their choice, beside work that runs well."""
        where = self._rng.choice(("", "", "-w cpu2"))
        for _ in range(self._rng.randint(2, 5)):
            self._lab.submit(f"-t 5 {where}", "sleep 2; no-such-program", CARELESS, "analyse")
        self._submit("convert", "-c8", user=CARELESS)

    def failing_array(self):
        self._lab.submit(f"-t 5 --array=1-{self._rng.randint(12, 30)}", "sleep 3; exit 2", CARELESS, "scan")


def play(lab, seconds, rng):
    """Every habit comes at the start, so that a short run has them all."""
    work, events = Work(lab, rng), []
    for habit, pause in work.habits().items():
        at = 0
        while at < seconds:
            events.append((at, habit))
            at += rng.expovariate(1 / pause)
    for turn, (node, how) in enumerate(REBOOTS.items(), 2):
        command = ("scontrol", "reboot", *how.split(), node)
        events.append((seconds * turn / (len(REBOOTS) + 3), lambda command=command: lab.run(*command)))
    started = time.monotonic()
    for at, act in [*sorted(events, key=lambda event: event[0]), (seconds, lambda: None)]:
        time.sleep(max(0, started + at - time.monotonic()))
        act()


def watch(folder, seconds, rng):
    """The notices of a watcher with the default settings. It goes on until every node is back from its reboot."""
    program, booted = folder / "reboot", folder / "booted"
    program.write_text(REBOOT_PROGRAM)
    program.chmod(0o755)
    booted.touch()
    with Lab(f"{CONF.rstrip()}{program}", SLURM_LAB_DBD="1") as lab, Webhook() as webhook:
        config, env = folder / "schedwatch.toml", lab.env | {"XDG_STATE_HOME": str(folder)}
        receiver = f'[[receiver]]\nname = "ops"\ntype = "webhook"\nurl = "{webhook.url}"\n'
        config.write_text(f'listen = "127.0.0.1:0"\n{lab.cluster_toml()}{receiver}')
        commands = (("run",), ("record", folder / "recording.zst"))
        daemons = [Daemon(folder, *command, "--config", config, env=env) for command in commands]

        def all_back():
            states = set(lab.run("sinfo", "-h", "-N", "-o", "%t").split())
            return set(booted.read_text().split()) == set(REBOOTS) and states <= {"idle", "mix", "alloc"}

        try:
            play(lab, seconds, rng)
            wait_until(all_back, lambda: f"the reboots:\n{lab.run('sinfo', '-N', '-l')}", 1200, pause=5)
            assert daemons[0].get("/readyz")[0] == 200, "the watcher does not see the cluster"
        finally:
            statuses = [daemon.stop() for daemon in daemons]
        assert statuses == [0, 0], f"see the logs in {folder}"
        return webhook.told()


def tally(recording):
    """What the recording shows to have happened."""
    observations, problems = feeds.read(recording)
    assert not problems, problems
    jobs = [job for observation in observations for job in observation.jobs.values()]
    kinds = {
        "jobs": lambda job: job.placement,
        "array tasks": lambda job: job.placement and job.array,
        "failed": lambda job: job.state == "failed",
        "preempted": lambda job: job.state == "preempted" or job.restarts,
        "held by a limit": lambda job: job.reason and job.reason.code.startswith("limit_"),
    }
    return {kind: len({job.id for job in jobs if matches(job)}) for kind, matches in kinds.items()}


def main(minutes=60, seed=1):
    folder = Path(tempfile.mkdtemp(prefix="quiet"))
    recording = folder / "recording.zst"
    print(f"The recording and the logs are kept in {folder}", flush=True)
    live = watch(folder, 60 * minutes, random.Random(seed))
    # The recorder polls at other moments than the watcher, so this is a second trial.
    backtest = schedwatch("backtest", recording, "--json", "--config", folder / "schedwatch.toml")
    assert backtest.returncode == 0, backtest
    happened = tally(recording)
    print(f"{minutes} min, seed {seed}: {happened}, and {len(REBOOTS)} reboots")
    faults = [f"the work had none of these: {kind}" for kind, count in happened.items() if not count]
    for source, notices in {"live": live, "backtest": list(map(json.loads, backtest.stdout.splitlines()))}.items():
        print(f"{source}: {dict(Counter(notice['severity'] for notice in notices))}")
        for notice in notices:
            print(f"  {notice['at']} {notice['severity']} {notice['kind']}: {notice['summary']}")
        faults += [
            "\n  ".join((f"{source}: {notice['severity']}: {notice['summary']}", *notice["details"]))
            for notice in notices
            if notice["severity"] != "info"
        ]
        if not any(notice["scenario"] == "exit_burst" and CARELESS in notice["summary"] for notice in notices):
            faults.append(f"{source}: no notice names the owner of the failing script")
    print(*faults or ["No warning."], sep="\n")
    return bool(faults)


if __name__ == "__main__":
    sys.exit(main(*map(int, sys.argv[1:])))
