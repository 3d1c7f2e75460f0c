"""The PBS reader, over every capture of both builds."""

import pytest

from tests.support import captures, pbs

FOLDERS = sorted((captures.corpus() / "captures/openpbs").glob("*/*"))


@pytest.mark.parametrize("folder", FOLDERS, ids=lambda folder: f"{folder.parent.name}-{folder.name}")
def test_a_capture_is_read_as_it_was_set_up(folder, tmp_path):
    pbs.assert_as_set_up(folder, pbs.read_capture(folder, tmp_path))


def test_nine_in_ten_waits_get_the_right_cause_and_none_a_wrong_one(tmp_path):
    found = {
        (folder.parent.name, folder.name, job): pair
        for number, folder in enumerate(FOLDERS)
        for job, pair in pbs.causes(folder, pbs.read_capture(folder, tmp_path / str(number))).items()
    }
    missed = {wait: cause for wait, (cause, right) in found.items() if cause != right}
    print(f"{len(found) - len(missed)} of {len(found)} waits get the right cause")
    assert len(found) > 80
    assert {wait: cause for wait, cause in missed.items() if cause != "cannot_tell"} == {}
    assert len(missed) <= len(found) / 10
