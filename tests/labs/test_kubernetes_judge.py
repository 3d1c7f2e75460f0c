"""A short round with kube-scheduler as the judge. `just judge-kubernetes` plays the long one."""

from tests.judge.kubernetes.rounds import AFTER, BEFORE, play_rounds
from tests.support.kube_lab import KubeLab


def test_kube_scheduler_does_with_random_pods_what_was_said_of_them():
    with KubeLab() as lab:
        result = play_rounds(lab, range(4, 8), pods=40)
    assert result.mistakes == []
    assert 30 < result.counts["started"] < result.counts["requests"] - 30
    assert min(result.counts["suggestions"], result.counts["never"]) > 10
    assert result.share_untold(BEFORE) <= 0.2
    assert result.share_untold(AFTER) <= 0.1
