"""The command line. Only the command that runs is imported, so that `--help` answers at once."""

import argparse
import errno
import gc
import inspect
import os
import sys
from collections.abc import Callable
from contextlib import suppress
from importlib import import_module
from pathlib import Path
from typing import Any, NoReturn

from schedwatch.cli.constants import CANNOT_SEE, SERVICES
from schedwatch.model.errors import SchedwatchError

_NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)


class Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        # argparse exits with 2, which `check` uses for "critical".
        self.exit(CANNOT_SEE, f"{self.prog}: {message}; see {self.prog} --help\n")

    def print_help(self, file: Any = None) -> None:
        # argparse hides a write that fails.
        print(self.format_help(), end="", file=file)


class ShowVersion(argparse.Action):
    def __call__(self, parser: argparse.ArgumentParser, *_: object, **__: object) -> NoReturn:
        from importlib.metadata import version

        print(f"schedwatch {version('schedwatch')}")
        parser.exit()


def _name(text: str) -> str:
    # An empty shell variable must not turn a filter into none.
    if not text.strip(" \t\n,;"):
        raise argparse.ArgumentTypeError("it names nothing")
    return text


def _count(text: str) -> int:
    if not text.strip().isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number from 1 up")
    return int(text)


def _counts(text: str) -> list[int]:
    return [_count(each) for each in _name(text).replace(",", " ").split()]


class Flatten(argparse.Action):
    def __call__(
        self, parser: object, namespace: argparse.Namespace, values: Any, option_string: object = None
    ) -> None:
        setattr(namespace, self.dest, [value for listed in values for value in listed])


def _add_list(command: Parser, option: str, summary: str | None = None) -> None:
    command.add_argument(option, action="append", default=[], type=_name, metavar="LIST", help=summary)


def _adder(parent: Parser, shared: Parser) -> Callable[..., Parser]:
    commands = parent.add_subparsers(title="commands", metavar="COMMAND")
    parent.set_defaults(usage=parent)

    def command(name: str, handler: str, summary: str, *, json: bool = True, cluster: bool = False) -> Parser:
        """With no handler, it is a family of commands."""
        added = commands.add_parser(name, help=summary, description=summary, parents=[shared])
        added.set_defaults(handler=handler)
        if json and handler:
            added.add_argument("--json", action="store_true", help="print JSON, for scripts")
        if cluster:
            added.add_argument("--cluster", type=_name, metavar="NAME", help="only this cluster")
        return added

    return command


def build_parser() -> Parser:
    shared = Parser(add_help=False, argument_default=argparse.SUPPRESS)
    shared.add_argument("--config", "-c", type=Path, metavar="FILE", help="default: $SCHEDWATCH_CONFIG")
    shared.add_argument("--log-level", type=str.lower, choices=("debug", "info", "warning", "error"))
    parser = Parser(
        prog="schedwatch",
        description="Says what is stuck on your batch clusters and why, once.",
        epilog="Start with: schedwatch demo",
        parents=[shared],
    )
    parser.add_argument("--version", action=ShowVersion, nargs=0, help="show the version")
    command = _adder(parser, shared)
    demo = command("demo", "demo:demo", "play a recording of real clusters through the pipeline")
    demo.add_argument("--listen", metavar="HOST:PORT", help="then serve its dashboard here, as it does on a terminal")
    demo.add_argument("--no-web", action="store_true", help="end after the notices")
    check = command("check", "check:check", "look once; exit 0 fine, 1 warning, 2 critical, 3 cannot see", cluster=True)
    check.add_argument(
        "url", nargs="?", metavar="URL", help="default: the configured clusters, or the scheduler on PATH"
    )

    run = command("run", "serve:run", "watch, with every service in this process")
    serve = command("serve", "serve:serve", "run one service, on NATS and Redis")
    serve.add_argument("service", choices=SERVICES)
    for watcher in (run, serve):
        watcher.add_argument("--listen", metavar="HOST:PORT", help="in place of the configured address")
        watcher.set_defaults(long_running=True)

    command("status", "status:status", "each cluster in brief, with scheduler diagnostics", cluster=True)
    command("incidents", "status:incidents", "what is open now", cluster=True)
    nodes = command("nodes", "ask:nodes", "nodes by state, or one node and its jobs", cluster=True)
    nodes.add_argument("names", nargs="*", type=_name, metavar="NAME", help="one, or a list such as gpu[01-08]")
    nodes.add_argument("--buckets", action="store_true", help="how full the nodes are, per queue and resource")
    queues = command("queues", "ask:queues", "all queues, or one in full", cluster=True)
    queues.add_argument("names", nargs="*", type=_name, metavar="NAME")
    pending = command("pending", "ask:pending", "waiting jobs with their causes, longest first", cluster=True)
    _add_list(pending, "--user", "only these users', such as ann,bob")
    pending.add_argument("--limit", type=_count, metavar="N", help="default: 50 on a terminal, otherwise all")
    for listing in (nodes, pending):
        _add_list(listing, "--queue", "only these queues'")
    why = command("why", "ask:why", "why a job waits, and what to do", cluster=True)
    why.add_argument("jobs", nargs="+", type=_name, metavar="JOB")

    _add_delivery_commands(command, shared)
    _add_past_commands(command)
    schema = command("schema", "schema:schema", "print the JSON Schema of a feed line or of a notice", json=False)
    schema.add_argument("format", choices=("feed", "notice"))
    return parser


def _add_delivery_commands(command: Callable[..., Parser], shared: Parser) -> None:
    silence = _adder(command("silence", "", "hold notices back for a while"), shared)
    add = silence("add", "silence:add", "hold back the notices that match every option given")
    for option in ("--cluster", "--scenario", "--queue"):
        _add_list(add, option)
    _add_list(add, "--nodes", "such as gpu[01-08]")
    add.add_argument("--all", action="store_true", help="every notice")
    end = add.add_mutually_exclusive_group(required=True)
    end.add_argument("--for", dest="span", metavar="DURATION", help="such as 2h")
    end.add_argument("--until", metavar="TIME", help='such as 18:00, "tomorrow 8:00" or 2027-01-01T18:00Z')
    add.add_argument("--comment", "-m", required=True, help="why, for whoever is on call next")
    silence("list", "silence:show", "the silences in force")
    silence("expire", "silence:expire", "end silences now").add_argument("ids", nargs="+", type=_name, metavar="ID")

    notify = _adder(command("notify", "", "try receivers, and send refused notices again"), shared)
    test = notify("test", "notify:test", "send a test incident and its resolve")
    resend = notify("resend", "notify:resend", "queue again the notices that were refused for good")
    for each in (test, resend):
        each.add_argument("receiver", nargs="?", metavar="RECEIVER", help="default: all")
    dead = _adder(command("dead-letters", "", "messages that a service could not handle"), shared)
    dead("list", "dead_letters:show", "list them, with their errors")
    for name, summary in (("retry", "publish them again"), ("drop", "delete them")):
        dead(name, f"dead_letters:{name}", summary).add_argument(
            "ids", nargs="*", type=_counts, action=Flatten, metavar="ID", help="default: all"
        )
    config = _adder(command("config", "", "check the configuration"), shared)
    config("check", "config:check", "check the file and its secrets, and show who would get what")


def _add_past_commands(command: Callable[..., Parser]) -> None:
    record = command("record", "record:record", "write what the clusters do to a file", json=False, cluster=True)
    record.add_argument(
        "--since", metavar="TIME", help='start from what the bus still holds, such as 12h or "yesterday 22:00"'
    )
    record.add_argument("--no-follow", action="store_true", help="with --since, stop at the present")
    record.add_argument("--anonymize", action="store_true", help="replace user, account and job names")
    replay = command("replay", "replay:replay", "publish a recording on the bus, for staging", json=False)
    replay.add_argument("--speed", default="1", metavar="N|max", help="times faster than life (default: 1)")
    replay.add_argument("--namespace", help="in place of the configured one")
    backtest = command("backtest", "backtest:backtest", "the notices that a recording would have given")
    backtest.add_argument("--against", type=Path, metavar="OTHER.toml", help="show only what differs")
    backtest.add_argument("--full", action="store_true", help="print each notice whole")
    debug = command("debug", "debug:debug", "step through a recording", json=False)
    for past in (record, replay, backtest, debug):
        past.add_argument("file", type=Path, metavar="FILE")
    for reader in (replay, backtest, debug):
        reader.add_argument(
            "--cluster", type=_name, metavar="NAME", help="only this cluster; also names lines that name none"
        )
    for slow in (record, replay):
        slow.set_defaults(long_running=True)

    importer = command("import", "import_history:import_history", "turn accounting history into a feed", json=False)
    importer.add_argument("format", metavar="FORMAT", help="sacct")
    importer.add_argument("file", type=Path, metavar="FILE", help="- for standard input")
    importer.add_argument("--output", "-o", type=Path, metavar="FEED", help="default: standard output")
    importer.add_argument("--columns", metavar="A,B,...", help="for a file with no header")
    importer.add_argument("--timezone", default="UTC", metavar="ZONE", help="of the file's times (default: UTC)")


def main() -> int:
    try:
        try:
            return _run()
        finally:
            sys.stdout.flush()
    except KeyboardInterrupt:
        return 130
    except BrokenPipeError:
        # The reader, such as `head`, has all it wants.
        return 141
    except Exception as error:
        # Python would exit with 1, which `check` uses for "warning".
        with suppress(OSError):
            _report(error)
        return CANNOT_SEE
    finally:
        _drop_unwritable_output()


def _run() -> int:
    arguments = build_parser().parse_args()
    if not getattr(arguments, "handler", ""):
        arguments.usage.print_help()
        return 0
    # Records hold no cycles, and at its default pace the collector would walk a large cluster again and again.
    gc.set_threshold(200_000)
    from schedwatch.telemetry.logs import configure_logging

    # JSON is UTF-8 in every locale.
    encoding = "utf-8" if getattr(arguments, "json", False) else None
    sys.stdout.reconfigure(encoding=encoding, errors="backslashreplace")  # type: ignore[union-attr]
    arguments.config = getattr(arguments, "config", None)
    long_running = getattr(arguments, "long_running", False)
    configure_logging(getattr(arguments, "log_level", "info" if long_running else "warning"), long_running=long_running)
    module, function = arguments.handler.split(":")
    command = getattr(import_module(f"schedwatch.cli.commands.{module}"), function)
    names = inspect.signature(command).parameters
    status: int = command(**{name: arguments if name == "arguments" else getattr(arguments, name) for name in names})
    return status


def _report(error: Exception) -> None:
    import structlog

    from schedwatch.cli.output import warn

    if isinstance(error, SchedwatchError):
        warn(str(error))
    elif isinstance(error, OSError) and error.errno in _NO_ROOM:
        warn(f"cannot write {error.filename or 'the output'}: {error.strerror}")
    else:
        structlog.get_logger().error("this is a bug in schedwatch; please report it", exc_info=error)


def _drop_unwritable_output() -> None:
    """Python would try it again on exit, and then change the exit status."""
    for stream in filter(None, (sys.stdout, sys.stderr)):
        try:
            stream.flush()
        except OSError:
            os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())
