"""The diagnosis, judged by the kube-scheduler on PATH: judge_kubernetes [FIRST_SEED [CLUSTERS [PODS_ON_EACH]]]."""

import sys

from tests.judge.kubernetes.rounds import WAYS, play_rounds
from tests.support.kube_lab import KubeLab


def main(first_seed=1000, clusters=15, pods=40):
    with KubeLab() as lab:
        release = lab.request("GET", "/version")[1]["gitVersion"]
        result = play_rounds(lab, range(first_seed, first_seed + clusters), pods)
    print(f"Kubernetes {release}, seeds {first_seed} to {first_seed + clusters - 1}")
    print(f"{result.counts['preempting']} pods waited for others that they had preempted")
    result.report("kube-scheduler", WAYS)
    return bool(result.mistakes)


if __name__ == "__main__":
    sys.exit(main(*map(int, sys.argv[1:])))
