import asyncio
import secrets
from datetime import UTC, datetime
from pathlib import Path

from msgspec.structs import replace

from schedwatch.cli.constants import CANNOT_SEE
from schedwatch.cli.output import print_report
from schedwatch.config.loading import Config, load_config
from schedwatch.delivery.refusals import resend_refused
from schedwatch.model.errors import SchedwatchError
from schedwatch.model.notice import Notice
from schedwatch.receivers.receiver import ReceiverSettings
from schedwatch.report.blocks import Report, Table
from schedwatch.runtime.connections import scratch_store, using_store
from schedwatch.runtime.signals import run_to_end
from schedwatch.state.deliveries import StoredChannel


def _test_notices(receiver: ReceiverSettings) -> list[Notice]:
    incident, now = f"test-{secrets.token_hex(6)}", datetime.now(UTC)
    opening = Notice(
        id=f"{incident}-1",
        incident=incident,
        ordinal=1,
        kind="opened",
        reason="test",
        at=now,
        opened_at=now,
        cluster="schedwatch",
        scenario="test",
        scope="",
        severity=receiver.min_severity,
        count=0,
        summary="this is a test, and nothing is wrong",
        details=(f"Someone ran: schedwatch notify test {receiver.name}",),
    )
    return [opening, replace(opening, id=f"{incident}-2", ordinal=2, kind="resolved", summary="the test is over")]


async def _try(receiver: ReceiverSettings, config: Config) -> str | None:
    """Straight to the receiver, so that the answer is its own and no watcher is needed."""
    try:
        channel = receiver.open(config.for_receivers, StoredChannel(scratch_store(), receiver.name))
        try:
            for position, notice in enumerate(_test_notices(receiver)):
                await asyncio.sleep(position * receiver.pace.total_seconds())
                await channel.send([notice])
        finally:
            await channel.close()
    except SchedwatchError as error:
        return str(error)
    return None


def test(*, config: Path | None, json: bool, receiver: str | None) -> int:
    loaded = load_config(config)
    receivers = loaded.select_receivers(receiver)

    async def try_all() -> list[str | None]:
        return await asyncio.gather(*(_try(each, loaded) for each in receivers))

    errors = dict(zip((each.name for each in receivers), run_to_end(try_all()), strict=True))
    table = Table(
        ["receiver", "result"], [[name, f"FAILED: {error}" if error else "delivered"] for name, error in errors.items()]
    )
    data = {"receivers": [{"name": name, "error": error} for name, error in errors.items()]}
    print_report(Report(data, [table]), json=json)
    return CANNOT_SEE if any(errors.values()) else 0


def resend(*, config: Path | None, json: bool, receiver: str | None) -> int:
    loaded = load_config(config)
    names = [each.name for each in loaded.select_receivers(receiver)]

    async def queue_again() -> dict[str, int]:
        async with using_store(loaded) as store:
            return {name: await resend_refused(store, name) for name in names}

    counts = run_to_end(queue_again())
    table = Table(["receiver", "queued again"], [[name, f"{count:,}"] for name, count in counts.items()])
    print_report(Report({"resent": counts}, [table]), json=json)
    return 0
