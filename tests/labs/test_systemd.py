import subprocess
from pathlib import Path

import pytest

from tests.support.processes import SCHEDWATCH

UNITS = Path(__file__).parents[2] / "deploy/systemd"


@pytest.mark.parametrize(
    ("file", "unit"),
    [("schedwatch.service", "schedwatch.service"), ("schedwatch@.service", "schedwatch@detect.service")],
)
def test_a_unit_passes_systemds_own_check(file, unit, write):
    path = write((UNITS / file).read_text().replace("/opt/schedwatch/bin/schedwatch", SCHEDWATCH), unit)
    result = subprocess.run(["systemd-analyze", "verify", path], capture_output=True, text=True)
    assert (result.returncode, "schedwatch" in result.stderr) == (0, False), result.stderr
