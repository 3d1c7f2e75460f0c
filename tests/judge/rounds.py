"""A round: what schedwatch says of random requests, and whether Slurm agrees."""

import re
import time
from concurrent.futures import ThreadPoolExecutor

from tests.judge.draw import options_of
from tests.judge.judging import Judge, Result, ask_why
from tests.judge.trial import BACKFILL_SECONDS, Trial

# Half the rounds let slurmrestd's reader ask the commands for what its API does not show.
COMMANDS, REST, REST_ALONE = TRANSPORTS = ("the commands", "slurmrestd and the commands", "slurmrestd alone")


def play_rounds(seeds, requests, at_once=6):
    """Each seed gives one cluster and that many requests. A round mostly waits, so several run at once."""
    with ThreadPoolExecutor(at_once) as pool:
        return Result.of_all(list(pool.map(lambda seed: Round(seed).play(requests), seeds)))


class Round(Judge):
    def __init__(self, seed):
        super().__init__(seed)
        self.transports = (COMMANDS, REST if seed % 2 else REST_ALONE)

    def play(self, count):
        with Trial(self.seed) as self.trial:
            trial = self.trial
            running = trial.fill()
            trial.lab.schedule(on=False)
            requests = trial.submit_random(count)
            said = self.ask(requests)
            assert all(len(each) == 2 for each in said.values()), "a job has started while scheduling was off"
            trial.cancel(*requests)
            trial.lab.schedule(on=True)
            waiting = [job for job, drawn in requests.items() if not self.judge(drawn, said[job])]
            self.judge_while_waiting([requests[job] for job in waiting])
            trial.cancel(*running)
            for job in waiting:
                self.judge_on_empty_cluster(requests[job], said[job])
        return self.result

    def ask(self, jobs):
        """By job and transport, the diagnosis of each that waits."""
        lab, said = self.trial.lab, {job: {} for job in jobs}
        for transport in self.transports:
            config = lab.folder / "schedwatch.toml"
            config.write_text(lab.cluster_toml("text" if transport == COMMANDS else "rest"))
            env = lab.env | {"PATH": "/nowhere"} if transport == REST_ALONE else lab.env
            for job, diagnosis in ask_why(jobs, config, env).items():
                said[job][transport] = diagnosis
        return said

    def judge_while_waiting(self, waiting):
        """With all of them in the queue, and Slurm at work."""
        jobs = {job: drawn for drawn in waiting if (job := self.trial.submit(*drawn))}
        if not jobs:
            return
        time.sleep(BACKFILL_SECONDS)
        said = self.ask(jobs)
        time.sleep(BACKFILL_SECONDS)
        for job, drawn in jobs.items():
            for transport, diagnosis in said[job].items():
                if diagnosis["cause"] == "not_started" and self.trial.state(job).startswith("PENDING"):
                    self.mistake("it goes on waiting", drawn, transport, diagnosis)
        self.trial.cancel(*jobs)

    def describe(self, request):
        return " ".join(options_of(request))

    def follow(self, request, suggestion):
        amount, per, changed = suggestion.get("amount"), suggestion.get("per"), dict(request)
        nodes = int(str(request.get("nodes", 1)).partition("-")[0])
        if "cpus" in suggestion:
            changed.pop("mincpus", None)
        match suggestion["change"]:
            case "seconds":
                changed["time"] = amount // 60
            case "cpus_per_rank":
                changed["cpus-per-task"] = amount
            case "ranks":
                changed["ntasks"] = amount
            case "ranks_per_node":
                changed["ntasks-per-node"] = amount
                if "ntasks" in request:
                    changed["ntasks"] = suggestion["cpus"] // request.get("cpus-per-task", 1)
            case "nodes":
                changed["nodes"] = amount
                if "ntasks" in request:
                    changed["ntasks"] = amount * request.get("ntasks-per-node", request["ntasks"] // nodes or 1)
            case "gpus":
                (option,) = request.keys() & {"gres", "gpus", "gpus-per-node"}
                changed[option] = re.sub(r"\d+$", str(amount), request[option])
            case "memory":
                changed[{"node": "mem", "cpu": "mem-per-cpu", "gpu": "mem-per-gpu"}[per]] = amount // 2**20
            case "queue":
                changed["partition"] = suggestion["queue"]
            case "share":
                del changed["exclusive"]
        return changed
