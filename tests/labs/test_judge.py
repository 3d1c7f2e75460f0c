"""A short round with Slurm as the judge. `just judge` plays the long one."""

import pytest

from tests.judge.rounds import COMMANDS, play_rounds


@pytest.mark.timeout(300)
def test_slurm_does_with_random_requests_what_was_said_of_them():
    result = play_rounds(range(5000, 5006), requests=12)
    assert result.mistakes == []
    assert 10 < result.counts["started"] < result.counts["requests"] - 10
    assert result.counts["suggestions"] > 5
    assert result.share_untold(COMMANDS) <= 0.1
