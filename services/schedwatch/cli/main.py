"""The command line. Only the command that runs is imported, so that `--help` answers at once."""

import argparse
import gc
import os
import sys
from collections.abc import Callable
from importlib import import_module
from pathlib import Path
from typing import NoReturn

from schedwatch.model.errors import SchedwatchError

CANNOT_SEE = 3
SERVICES = ("ingest", "snapshot", "detect", "notify", "web")


class Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        # argparse exits with 2, which `check` uses for "critical".
        self.exit(CANNOT_SEE, f"{self.prog}: {message}; see {self.prog} --help\n")


class ShowVersion(argparse.Action):
    def __call__(self, parser: argparse.ArgumentParser, *_: object, **__: object) -> NoReturn:
        from importlib.metadata import version

        print(f"schedwatch {version('schedwatch')}")
        parser.exit()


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
            added.add_argument("--cluster", metavar="NAME", help="only this cluster")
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
        watcher.set_defaults(default_log_level="info")

    command("status", "status:status", "each cluster in brief, with scheduler diagnostics", cluster=True)
    command("incidents", "status:incidents", "what is open now", cluster=True)
    nodes = command("nodes", "ask:nodes", "nodes by state, or one node and its jobs", cluster=True)
    nodes.add_argument("name", nargs="?", metavar="NAME")
    nodes.add_argument("--buckets", action="store_true", help="how full the nodes are, per queue and resource")
    queues = command("queues", "ask:queues", "all queues, or one in full", cluster=True)
    queues.add_argument("name", nargs="?", metavar="NAME")
    pending = command("pending", "ask:pending", "waiting jobs with their causes, longest first", cluster=True)
    pending.add_argument("--user", help="only this user's")
    pending.add_argument("--limit", type=int, metavar="N", help="default: 50 on a terminal, otherwise all")
    for listing in (nodes, pending):
        listing.add_argument("--queue", metavar="NAME", help="only this queue's")
    command("why", "ask:why", "why a job waits, and what to do", cluster=True).add_argument("job", metavar="JOB")

    _add_delivery_commands(command, shared)
    _add_past_commands(command)
    schema = command("schema", "schema:schema", "print the JSON Schema of a feed line or of a notice", json=False)
    schema.add_argument("format", choices=("feed", "notice"))
    return parser


def _add_delivery_commands(command: Callable[..., Parser], shared: Parser) -> None:
    silence = _adder(command("silence", "", "hold notices back for a while"), shared)
    add = silence("add", "silence:add", "hold back the notices that match every option given", cluster=True)
    add.add_argument("--scenario", metavar="NAME")
    add.add_argument("--queue", metavar="NAME")
    add.add_argument("--nodes", metavar="LIST", help="such as gpu[01-08]")
    add.add_argument("--all", action="store_true", help="every notice")
    end = add.add_mutually_exclusive_group(required=True)
    end.add_argument("--for", dest="span", metavar="DURATION", help="such as 2h")
    end.add_argument("--until", metavar="TIME", help="such as 2027-01-01T18:00Z")
    add.add_argument("--comment", "-m", required=True, help="why, for whoever is on call next")
    silence("list", "silence:show", "the silences in force")
    silence("expire", "silence:expire", "end silences now").add_argument("ids", nargs="+", metavar="ID")

    notify = _adder(command("notify", "", "try receivers, and send refused notices again"), shared)
    test = notify("test", "notify:test", "send a test incident and its resolve")
    resend = notify("resend", "notify:resend", "queue again the notices that were refused for good")
    for each in (test, resend):
        each.add_argument("receiver", nargs="?", metavar="RECEIVER", help="default: all")
    dead = _adder(command("dead-letters", "", "messages that a service could not handle"), shared)
    dead("list", "dead_letters:show", "list them, with their errors")
    for name, summary in (("retry", "publish them again"), ("drop", "delete them")):
        dead(name, f"dead_letters:{name}", summary).add_argument(
            "ids", nargs="*", type=int, metavar="ID", help="default: all"
        )
    config = _adder(command("config", "", "check the configuration"), shared)
    config("check", "config:check", "check the file and its secrets, and show who would get what")


def _add_past_commands(command: Callable[..., Parser]) -> None:
    record = command("record", "record:record", "write what the clusters do to a file", json=False, cluster=True)
    record.add_argument("--since", metavar="WHEN", help='start from what the bus still holds: "12h", or a time')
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
        reader.add_argument("--cluster", metavar="NAME", help="only this cluster; also names lines that name none")
    for slow in (record, replay):
        slow.set_defaults(default_log_level="info")

    importer = command("import", "import_history:import_history", "turn accounting history into a feed", json=False)
    importer.add_argument("format", metavar="FORMAT", help="sacct")
    importer.add_argument("file", type=Path, metavar="FILE", help="- for standard input")
    importer.add_argument("--output", "-o", type=Path, metavar="FEED", help="default: standard output")
    importer.add_argument("--columns", metavar="A,B,...", help="for a file with no header")
    importer.add_argument("--timezone", default="UTC", metavar="ZONE", help="of the file's times (default: UTC)")


def main() -> int:
    parser = build_parser()
    arguments = parser.parse_args()
    if not getattr(arguments, "handler", ""):
        arguments.usage.print_help()
        return 0
    # Records hold no cycles, and at its default pace the collector would walk a large cluster again and again.
    gc.set_threshold(200_000)
    from schedwatch.model.words import printable
    from schedwatch.telemetry.logs import configure_logging

    sys.stdout.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    arguments.config = getattr(arguments, "config", None)
    configure_logging(getattr(arguments, "log_level", getattr(arguments, "default_log_level", "warning")))
    module, function = arguments.handler.split(":")
    try:
        status: int = getattr(import_module(f"schedwatch.cli.commands.{module}"), function)(arguments)
        sys.stdout.flush()
    except SchedwatchError as error:
        print(f"schedwatch: {printable(str(error))}", file=sys.stderr)
        return CANNOT_SEE
    except KeyboardInterrupt:
        return 130
    except BrokenPipeError:
        # The reader, such as `head`, has all it wants. Python must not flush to it again on exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141
    return status
