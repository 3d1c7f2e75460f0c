"""Stand-ins for a scheduler's commands, which print what a real one was captured printing."""

import gzip
import json
import os
import shlex

SCRIPT = """#!/bin/sh
reply="${0%/*}/replies/${0##*/} $*"
[ -e "$reply.out" ] || { echo "${0##*/}: illegal option" >&2; exit 2; }
echo "${0##*/} $*" >>"${0%/*}/ran"
[ ! -e "$reply.hangs" ] || exec sleep 600
cat "$reply.out"
[ ! -e "$reply.err" ] || { read -r status <"$reply.status"; cat "$reply.err" >&2; exit "$status"; }
"""


class StandIns:
    """They know only the command lines that they have been given an answer to."""

    def __init__(self, folder):
        self.folder, self.commands = folder, []
        (folder / "replies").mkdir(parents=True, exist_ok=True)
        self.path = f"{folder}:{os.environ['PATH']}"

    def _file(self, command, kind):
        name, *arguments = shlex.split(command)
        return self.folder / "replies" / f"{name} {' '.join(arguments)}.{kind}"

    def answer(self, command, output, status=0, stderr=""):
        if not (script := self.folder / command.split()[0]).exists():
            script.write_text(SCRIPT)
            script.chmod(0o755)
        self.commands += [] if command in self.commands else [command]
        self._file(command, "out").write_bytes(output)
        for kind in ("err", "hangs"):
            self._file(command, kind).unlink(missing_ok=True)
        if status or stderr:
            self._file(command, "err").write_text(stderr)
            self._file(command, "status").write_text(f"{status}\n")

    def hang(self, command):
        self._file(command, "hangs").touch()

    def output(self, command):
        return self._file(command, "out").read_bytes()

    def play(self, capture):
        """`capture` is a folder with a manifest."""
        for name, entry in json.loads((capture / "manifest.json").read_text()).items():
            output = gzip.decompress((capture / name).read_bytes())
            self.answer(entry["command"], output, entry["exit"], entry.get("stderr", ""))
        return self

    def take_run(self):
        """The command lines that have been run since the last call."""
        (ran := self.folder / "ran").touch()
        lines = ran.read_text().splitlines()
        ran.unlink()
        return lines

    def cluster_toml(self, scheduler, name=None):
        prefix = json.dumps(shlex.join(["env", f"PATH={self.path}"]))
        return f'[[cluster]]\nname = "{name or scheduler}"\nscheduler = "{scheduler}"\ncommand_prefix = {prefix}\n'
