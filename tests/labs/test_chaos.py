from tests.support.chaos import Chaos


def test_a_short_run_of_every_kind_of_fault_loses_nothing(tmp_path):
    with Chaos(tmp_path, clusters=12, seed=1) as chaos:
        outcome = chaos.run(11)
    assert outcome.expected > 5
    assert (outcome.lost, outcome.unexpected, outcome.conflicting, outcome.false_resolves) == ([], [], [], [])
