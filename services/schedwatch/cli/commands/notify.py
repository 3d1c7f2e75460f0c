from contextlib import aclosing

from schedwatch.cli import parameters as p
from schedwatch.cli.constants import CANNOT_SEE


def test(receiver: p.Receiver = None, /, *, json: p.Json = False, config: p.Config) -> int:  # noqa: PT028
    """Send a test incident and its resolve.

    Example: schedwatch notify test ops
    """
    from schedwatch.cli.output import print_report
    from schedwatch.cli.receiver_trial import try_receivers
    from schedwatch.report import Table
    from schedwatch.runtime import run_to_end

    errors = run_to_end(try_receivers(config.select_receivers(receiver), config))
    rows = [[name, f"FAILED: {error}" if error else "delivered"] for name, error in errors.items()]
    data = {"receivers": [{"name": name, "error": error} for name, error in errors.items()]}
    print_report(data, [Table(["receiver", "result"], rows)], json=json)
    return CANNOT_SEE if any(errors.values()) else 0


def resend(receiver: p.Receiver = None, /, *, json: p.Json = False, config: p.Config) -> None:
    """Queue again the notices that a receiver refused for good."""
    from schedwatch.cli.output import print_report
    from schedwatch.delivery import resend_refused
    from schedwatch.report import Table
    from schedwatch.runtime import open_store, run_to_end

    names = [each.name for each in config.select_receivers(receiver)]

    async def queue_again() -> dict[str, int]:
        async with aclosing(open_store(config)) as store:
            return {name: await resend_refused(store, name) for name in names}

    counts = run_to_end(queue_again())
    table = Table(["receiver", "queued again"], [[name, f"{count:,}"] for name, count in counts.items()])
    print_report({"resent": counts}, [table], json=json)
