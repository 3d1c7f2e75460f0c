"""How a command line is read, its help and errors, and completion in a real bash."""

import os
import shlex
import subprocess
import sys
from pathlib import Path

import pytest

from schedwatch.cli.app import COMMANDS
from schedwatch.cli.commands import silence
from schedwatch.cli.main import parse
from tests.support.processes import SCHEDWATCH, environment, error_line, schedwatch


@pytest.mark.parametrize("command", [each for each in COMMANDS if "Example: schedwatch" in each.__doc__])
def test_the_example_in_a_commands_help_runs_that_command(command):
    example = command.__doc__.partition("Example: schedwatch")[2].splitlines()[0]
    assert parse(shlex.split(example)).command is command


@pytest.mark.parametrize(
    "typed",
    [
        "-c add --log-level DEBUG silence list",
        "silence --config add --log-level=Debug list",
        "silence list -cadd --log-level debug",
        "-c other --log-level info silence --log-level debug list --config=add",
        "silence list -c other --log-level debug -cadd",
        "silence list -cother --config=more -cadd --log-level debug",
        "silence list -cother --log-level debug -c add",
    ],
)
def test_global_options_stand_anywhere_and_the_last_counts(typed):
    found = parse(typed.split())
    assert (found.command, found.config_file, found.log_level) == (silence.list_, Path("add"), "debug")


@pytest.mark.parametrize(
    "text", ["none", "null", "007", "true", '["a"]', '{"a": 1}', "a,b", "-", "-5", "- a b", "-cut a b", "list"]
)
def test_a_value_stays_as_typed(text):
    words = ["silence", "add", "--until", text, "-m", text, "--queue", text, f"--queue={text}"]
    assert parse(words).bound.arguments.items() >= {("until", text), ("comment", text)}
    assert parse(words).bound.arguments["queue"] == [text, text]
    found = parse(["why", "--cluster", text, "--", text]).bound.arguments
    assert (found["cluster"], found["jobs"]) == (text, [text])


@pytest.mark.parametrize(
    ("typed", "advice"),
    [
        ("stauts", 'Did you mean "status"?'),
        ("[red]x[/red]", '"[red]x[/red]"'),
        ("record", "see schedwatch record --help"),
        ("backtest", "give a file, or else --since"),
        ("why 1 --jsno", "Did you mean --json?"),
        ("serve nothing", "ingest"),
        ("--log-level loud status", "warning"),
        ("silence add --all -m x", "--until"),
        ("silence add --all -m x --for 1h --until 6pm", "--until"),
        ("silence add --for 1h --cluster a -m --queue=gpu", "missing before --queue=gpu"),
        ("status --cluster=", "names nothing"),
        ("dead-letters drop ,", "from 1 up"),
        ("replay f --namespace a.b", "only letters"),
    ],
)
def test_bad_usage_is_one_line_with_status_3(typed, advice):
    result = schedwatch(*typed.split())
    assert (advice in error_line(result), result.stdout) == (True, ""), result.stderr


@pytest.mark.parametrize(
    ("typed", "shown"),
    [("", "The past"), ("silence", "expire"), ("why -h", "Example"), ("--version", "schedwatch 0.")],
)
def test_help_imports_no_command(typed, shown):
    result = schedwatch(*typed.split(), env={"PYTHONPROFILEIMPORTTIME": "1"})
    assert (result.returncode, shown in result.stdout) == (0, True)
    imported = {line.split()[-1] for line in result.stderr.splitlines()}
    assert ("cyclopts" in imported, imported & {"msgspec", "structlog", "aiohttp"}) == (True, set())


def test_help_into_a_closed_pipe():
    reader, writer = os.pipe()
    os.close(reader)
    result = subprocess.run([SCHEDWATCH, "--help"], stdout=writer, stderr=subprocess.PIPE)
    os.close(writer)
    assert (result.returncode, result.stderr) == (141, b"")


def test_bash_completes_commands_options_and_choices():
    script = """
        source <(schedwatch completion bash)
        complete_with=$(complete -p schedwatch | sed -E 's/.*-F ([^ ]+).*/\\1/')
        for COMP_LINE in "$@"; do
            read -ra COMP_WORDS <<< "$COMP_LINE"
            COMP_CWORD=$((${#COMP_WORDS[@]} - 1)) COMP_POINT=${#COMP_LINE} COMPREPLY=()
            $complete_with schedwatch "${COMP_WORDS[-1]}" "${COMP_WORDS[-2]}"
            echo "${COMPREPLY[*]}"
        done
    """
    completions = {
        "sil": "silence",
        "silence ex": "expire",
        "silence add --un": "--until",
        "serve det": "detect",
        "status --conf": "--config",
        "-c f why --js": "--json",
    }
    env = environment({"PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}"})
    lines = [f"schedwatch {typed}" for typed in completions]
    result = subprocess.run(["bash", "-c", script, "-", *lines], env=env, capture_output=True, text=True)
    assert result.stdout.splitlines() == list(completions.values()), result.stderr
