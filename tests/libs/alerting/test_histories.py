"""Two seeds of each synthetic history. tests/benchmarks/accuracy.py scores many more."""

import pytest

from tests.support import histories


@pytest.mark.parametrize("seed", [0, 1])
@pytest.mark.parametrize("story", histories.FAULTS)
def test_a_planted_fault_is_found_with_its_cause(story, seed):
    assert histories.score_fault(story, seed) == (True, True)


@pytest.mark.parametrize("seed", [0, 1])
@pytest.mark.parametrize("story", histories.LOOK_ALIKES)
def test_a_look_alike_gives_no_warning(story, seed):
    assert histories.false_alarms(story, seed) == []
