"""What makes an answer wrong, whichever scheduler is the judge."""

import json
from collections import Counter
from typing import NamedTuple

from tests.support.processes import schedwatch

NEVER = ("never_fits", "bad_request")


class Result(NamedTuple):
    counts: Counter
    mistakes: list

    @classmethod
    def of_all(cls, results):
        counts = sum((each.counts for each in results), Counter())
        return cls(counts, [text for each in results for text in each.mistakes])

    def share_untold(self, way):
        return self.counts["cannot_tell", way] / (self.counts["asked", way] or 1)

    def report(self, scheduler, ways):
        counts = self.counts
        print(f"{counts['requests']} requests, of which {scheduler} started {counts['started']}")
        print(f"{counts['never']} checked on the empty cluster, and {counts['suggestions']} suggestions submitted")
        for way in ways:
            print(f"cannot_tell, {way}: {self.share_untold(way):.1%} of {counts['asked', way]}")
        print(f"{len(self.mistakes)} wrong", *self.mistakes, sep="\n")


def ask_why(jobs, config, env=None):
    """By id, the diagnosis of each that waits."""
    done = schedwatch("why", *jobs, "--json", "--config", config, env=env)
    assert done.returncode == 0, done
    (answer,) = json.loads(done.stdout)["clusters"]
    return {job["id"]: job["diagnosis"] for job in answer.get("jobs") or [answer["job"]] if job["diagnosis"]}


class Judge:
    """For one cluster. `drawn` is a request and its owner, and `said` has its diagnosis by each way of asking."""

    # It has `rng`, and `starts(request, owner)`.
    trial = None

    def __init__(self, seed):
        self.seed, self.result = seed, Result(Counter(), [])

    def describe(self, request):
        raise NotImplementedError

    def follow(self, request, suggestion):
        """The request, changed as its owner would on reading the suggestion."""
        raise NotImplementedError

    def mistake(self, what, drawn, way, diagnosis):
        request, owner = drawn
        answer = f"{diagnosis['why']} [{diagnosis['cause']}]"
        self.result.mistakes.append(f"seed {self.seed}, {way}: {what}: {owner}: {self.describe(request)}: {answer}")

    def judge(self, drawn, said):
        """Whether the scheduler starts it."""
        starts = self.trial.starts(*drawn)
        self.result.counts.update(["requests", "started"] if starts else ["requests"])
        self.judge_answers(drawn, said, starts=starts)
        return starts

    def judge_answers(self, drawn, said, *, starts):
        counts = self.result.counts
        for way, diagnosis in said.items():
            counts["asked", way] += 1
            if diagnosis["cause"] == "cannot_tell":
                counts["cannot_tell", way] += 1
            elif starts != (diagnosis["cause"] == "not_started"):
                self.mistake("it starts" if starts else "it waits", drawn, way, diagnosis)
        if offered := [(way, each) for way, diagnosis in said.items() for each in diagnosis["suggestions"]]:
            way, suggestion = self.trial.rng.choice(offered)
            counts["suggestions"] += 1
            if not self.trial.starts(self.follow(drawn[0], suggestion), drawn[1]):
                self.mistake(f"it waits with {suggestion}", drawn, way, said[way])

    def judge_on_empty_cluster(self, drawn, said):
        if never := [way for way, diagnosis in said.items() if diagnosis["cause"] in NEVER]:
            self.result.counts["never"] += 1
            if self.trial.starts(*drawn):
                self.mistake("it starts on the empty cluster", drawn, never[0], said[never[0]])
