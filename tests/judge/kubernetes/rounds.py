"""A round: what schedwatch says of random pods, and whether kube-scheduler agrees."""

import json
from copy import deepcopy

from tests.judge.judging import Judge, Result, ask_why
from tests.judge.kubernetes.draw import GPUS, OVERHEAD
from tests.judge.kubernetes.trial import Trial, prepare

BEFORE, AFTER = WAYS = ("before the scheduler has looked", "with the scheduler's message")


def play_rounds(lab, seeds, pods):
    """Each seed gives one cluster and that many pods."""
    prepare(lab)
    return Result.of_all([Round(lab, seed).play(pods) for seed in seeds])


class Round(Judge):
    def __init__(self, lab, seed):
        super().__init__(seed)
        self.lab, self.trial, self.config = lab, Trial(lab, seed), lab.folder / "schedwatch.toml"
        self.config.write_text(lab.cluster_toml())

    def play(self, count):
        trial = self.trial
        trial.fill()
        requests = trial.submit_random(count)
        answers = ask_why(requests, self.config)
        said = {pod: {BEFORE: answers[pod]} for pod in requests}
        trial.delete(*requests)
        self.lab.start_scheduler()
        starts = {pod: self.judge(drawn, said[pod]) for pod, drawn in requests.items()}
        # Those that fit come last, so that some find their room taken, or promised to a pod that preempts.
        for pod, diagnosis in self.judge_together({pod: requests[pod] for pod in sorted(starts, key=starts.get)}):
            said[pod][AFTER] = diagnosis
        trial.reset(trial.nodes.values())
        self.lab.start_scheduler()
        for pod, drawn in requests.items():
            self.judge_on_empty_cluster(drawn, said[pod])
        return self.result

    def judge_together(self, requests):
        """With all of them created, and the scheduler at work. Gives the diagnoses of those that it leaves waiting."""
        trial = self.trial
        copies = {trial.submit(*drawn): pod for pod, drawn in requests.items()}
        waiting = [copy for copy in copies if not trial.is_bound(copy)]
        places, answers = None, {}
        # The scheduler tries again when something has changed, so the answers count only if nothing moved meanwhile.
        while waiting and places != (places := trial.places()):
            waiting = [copy for copy in waiting if not places[copy][0]]
            answers = ask_why(waiting, self.config) if waiting else {}
        for copy in waiting:
            self.result.counts["preempting"] += bool(places[copy][1])
            self.judge_answers(requests[copies[copy]], {AFTER: answers[copy]}, starts=False)
        return [(copies[copy], answers[copy]) for copy in waiting]

    def describe(self, request):
        return json.dumps(request)

    def follow(self, request, suggestion):
        """The first container asks for all that the pod may have, beside its overhead."""
        names = {"cpus_per_rank": ("cpu",), "memory": ("memory",), "gpus": GPUS}[suggestion["change"]]
        changed = deepcopy(request)
        spec = changed["spec"]
        parts = [each.get("resources", {}) for each in (spec, *spec["containers"], *spec.get("initContainers", ()))]
        for name in names:
            if [amounts.pop(name) for part in parts for amounts in part.values() if name in amounts]:
                amount = suggestion["amount"] - (OVERHEAD.get(name, 0) if "runtimeClassName" in spec else 0)
                # A container with huge pages is invalid unless it names CPUs or memory.
                for part in parts[1:]:
                    part.setdefault("limits", {})[name] = str(amount) if part is parts[1] else "0"
        return changed
