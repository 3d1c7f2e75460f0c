from argparse import Namespace

from schedwatch.bus.dead_letters import DeadLetter, handle_dead_letters
from schedwatch.cli.output import print_report
from schedwatch.config.loading import load_config
from schedwatch.model import words
from schedwatch.model.errors import ConfigError
from schedwatch.report.blocks import Report, Table
from schedwatch.runtime.connections import open_jetstream, start_or_fail
from schedwatch.runtime.signals import run_to_end


def _handle(arguments: Namespace, done: str = "", *, republish: bool = False) -> int:
    config, ids = load_config(arguments.config), getattr(arguments, "ids", [])

    async def handle() -> list[DeadLetter]:
        bus = open_jetstream(config, "dead-letters")
        try:
            await start_or_fail(bus)
            return await handle_dead_letters(bus, ids, republish=republish, delete=bool(done))
        finally:
            await bus.close()

    letters = run_to_end(handle())
    rows = [[str(each.id), words.moment(each.at) if each.at else "", each.subject, each.error] for each in letters]
    table = Table(["id", "set aside", "subject", "error"], rows, "There are no dead letters.")
    summary = f"{done} {words.plural(len(letters), 'message')}." if done and letters else ""
    print_report(Report({"dead_letters": letters}, [table, summary]), json=arguments.json)
    if unknown := set(ids) - {letter.id for letter in letters}:
        raise ConfigError(f"there is no dead letter {', '.join(map(str, sorted(unknown)))}")
    return 0


def show(arguments: Namespace) -> int:
    return _handle(arguments)


def retry(arguments: Namespace) -> int:
    return _handle(arguments, "Published", republish=True)


def drop(arguments: Namespace) -> int:
    return _handle(arguments, "Deleted")
