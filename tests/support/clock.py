"""A wall clock that a test can step, for the processes that it starts."""

from pathlib import Path


class Clock:
    def __init__(self, folder):
        library = next(Path("/usr/lib").glob("*/faketime/libfaketimeMT.so.1"), None)
        assert library, "Install it with: sudo apt-get install faketime"
        self._file = folder / "clock"
        self.set("+0")
        self.environment = {
            "LD_PRELOAD": str(library),
            "FAKETIME_TIMESTAMP_FILE": str(self._file),
            "FAKETIME_CACHE_DURATION": "1",
            "FAKETIME_DONT_FAKE_MONOTONIC": "1",
        }

    def set(self, offset):
        """Such as "+2h". Processes follow within a second."""
        self._file.with_suffix(".new").write_text(offset)
        self._file.with_suffix(".new").replace(self._file)
