"""A round: what schedwatch says of random requests, and whether Slurm agrees."""

import json
import re
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

from tests.judge.draw import options_of
from tests.judge.trial import BACKFILL_SECONDS, Trial
from tests.support.processes import schedwatch

# Half the rounds let slurmrestd's reader ask the commands for what its API does not show.
COMMANDS, REST, REST_ALONE = TRANSPORTS = ("the commands", "slurmrestd and the commands", "slurmrestd alone")
NEVER = ("never_fits", "bad_request")


class Result(NamedTuple):
    counts: Counter
    mistakes: list

    def share_untold(self, transport):
        return self.counts["cannot_tell", transport] / (self.counts["asked", transport] or 1)


def play_rounds(seeds, requests, at_once=6):
    """Each seed gives one cluster and that many requests. A round mostly waits, so several run at once."""
    with ThreadPoolExecutor(at_once) as pool:
        results = list(pool.map(lambda seed: Round(seed).play(requests), seeds))
    return Result(
        sum((each.counts for each in results), Counter()), [text for each in results for text in each.mistakes]
    )


class Round:
    def __init__(self, seed):
        self.seed, self.result = seed, Result(Counter(), [])
        self.transports = (COMMANDS, REST if seed % 2 else REST_ALONE)

    def play(self, count):
        with Trial(self.seed) as self.trial:
            trial = self.trial
            running = trial.fill()
            trial.lab.schedule(on=False)
            requests = trial.submit_random(count)
            said = self.ask(requests)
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
            done = schedwatch("why", *jobs, "--json", "--config", config, env=env)
            assert done.returncode == 0, done
            (answer,) = json.loads(done.stdout)["clusters"]
            for job in answer.get("jobs") or [answer["job"]]:
                if job["diagnosis"]:
                    said[job["id"]][transport] = job["diagnosis"]
        return said

    def mistake(self, what, drawn, transport, diagnosis):
        request, user = drawn
        options = " ".join(options_of(request))
        self.result.mistakes.append(f"seed {self.seed}, {transport}: {what}: {user}: {options}: {diagnosis['why']}")

    def judge(self, drawn, said):
        """Whether Slurm starts it."""
        starts, counts = self.trial.starts(*drawn), self.result.counts
        counts.update(["requests", "started"] if starts else ["requests"])
        assert said.keys() == set(self.transports), "a job has started while scheduling was off"
        for transport, diagnosis in said.items():
            counts["asked", transport] += 1
            if diagnosis["cause"] == "cannot_tell":
                counts["cannot_tell", transport] += 1
            elif starts != (diagnosis["cause"] == "not_started"):
                self.mistake("it starts" if starts else "it waits", drawn, transport, diagnosis)
        offered = [(transport, each) for transport, diagnosis in said.items() for each in diagnosis["suggestions"]]
        if offered:
            transport, suggestion = self.trial.rng.choice(offered)
            counts["suggestions"] += 1
            if not self.trial.starts(follow(drawn[0], suggestion), drawn[1]):
                self.mistake(f"it waits with {suggestion}", drawn, transport, said[transport])
        return starts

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

    def judge_on_empty_cluster(self, drawn, said):
        if never := [transport for transport, diagnosis in said.items() if diagnosis["cause"] in NEVER]:
            self.result.counts["never"] += 1
            if self.trial.starts(*drawn):
                self.mistake("it starts on the empty cluster", drawn, never[0], said[never[0]])


def follow(request, suggestion):
    """The request, changed as its owner would on reading the suggestion."""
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
