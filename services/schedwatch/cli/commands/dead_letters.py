# ruff: noqa: B006

from schedwatch.cli import parameters as p


def list_(*, json: p.Json = False, config: p.Config) -> None:
    """List them, with their errors."""
    _handle(config, json, [])


def retry(ids: p.LetterIds = [], /, *, json: p.Json = False, config: p.Config) -> None:
    """Publish them again.

    Example: schedwatch dead-letters retry 1,2
    """
    _handle(config, json, ids, "Published", republish=True)


def drop(ids: p.LetterIds = [], /, *, json: p.Json = False, config: p.Config) -> None:
    """Delete them."""
    _handle(config, json, ids, "Deleted")


def _handle(config: p.Config, json: bool, ids: list[int], done: str = "", *, republish: bool = False) -> None:
    from schedwatch.bus.dead_letters import DeadLetter, handle_dead_letters
    from schedwatch.cli.output import print_report
    from schedwatch.model import words
    from schedwatch.model.errors import ConfigError
    from schedwatch.report import Table
    from schedwatch.runtime import open_jetstream, run_to_end, start_or_fail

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
    print_report({"dead_letters": letters}, [table, summary], json=json)
    if unknown := set(ids) - {letter.id for letter in letters}:
        raise ConfigError(f"there is no dead letter {', '.join(map(str, sorted(unknown)))}")
