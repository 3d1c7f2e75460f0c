import pytest

from tests.support import captures, kueue

FOLDERS = sorted(captures.corpus().glob("captures/kueue/*/*"))


def test_the_captures_are_there():
    assert len(FOLDERS) >= 16


@pytest.mark.parametrize("folder", FOLDERS, ids=lambda folder: f"{folder.parent.name}-{folder.name}")
def test_a_capture_gives_what_was_set_up(folder):
    kueue.assert_gives_what_was_set_up(folder)
