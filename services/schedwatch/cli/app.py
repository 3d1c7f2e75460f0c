"""Every command's parameters and help.

The functions here only declare. Each names its handler in `commands/`, which takes the same parameters by keyword and
is imported only when it runs, so that `--help` answers at once.
"""

# ruff: noqa: B006

from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any, Literal, TypeVar

from cyclopts import App, Group, Parameter, validators

from schedwatch.cli import parameters as p
from schedwatch.cli.constants import ServiceName

Declaration = TypeVar("Declaration", bound=Callable[..., None])

# By declaration, its handler as "module:function".
HANDLERS: dict[Callable[..., None], str] = {}

_START, _WATCH, _ASK, _NOTICES, _PAST, _OTHER = map(
    Group.create_ordered, ("Get started", "Watch", "Ask", "Notices", "Recordings", "Other")
)
_OPTIONS = Group.create_ordered("Options")
_END = Group.create_ordered("When it ends (give one)", validator=validators.LimitedChoice(1, 1))
_GLOBAL = Group.create_ordered("Options of every command")


def _version() -> str:
    from importlib.metadata import version

    return f"schedwatch {version('schedwatch')}"


app = App(
    name="schedwatch",
    help="""Says what is stuck on your batch clusters and why, once.

    To see what it does:     schedwatch demo
    On your own cluster:     schedwatch check
    For a command's options: schedwatch why --help
    """,
    version=_version,
    help_format="plaintext",
    default_parameter=p.DEFAULTS,
    group_parameters=_OPTIONS,
    print_error=False,
    exit_on_error=False,
)
app["--help"].group = app["--version"].group = _OTHER


def _command(handler: str, parent: App = app, **options: Any) -> Callable[[Declaration], Declaration]:
    def register(declaration: Declaration) -> Declaration:
        HANDLERS[declaration] = handler
        return parent.command(declaration, sort_key=len(HANDLERS), **options)

    return register


def _family(name: str, summary: str, group: Group) -> App:
    return app.command(App(name=name, help=summary, group=group, sort_key=len(HANDLERS) + 0.5))


@app.meta.default
def global_options(
    *words: p.Word,
    config: Annotated[p.ConfigFile, Parameter(group=_GLOBAL)] = None,
    log_level: Annotated[p.LogLevel, Parameter(group=_GLOBAL)] = None,
) -> None:
    # They may stand anywhere in the line. The other `words` are then parsed as a command.
    pass


@_command("demo:demo", group=_START)
def demo(*, listen: p.Listen = None, no_web: bool = False, json: p.Json = False) -> None:
    """Play a recording of real clusters, and show its notices.

    Example: schedwatch demo --listen 127.0.0.1:8080

    Args:
        listen: Then serve its dashboard here. On a terminal it is served anyway.
        no_web: End after the notices.
    """


@_command("check:check", group=_START)
def check(url: p.Url = None, /, *, cluster: p.Cluster = None, json: p.Json = False) -> None:
    """Poll once, and say what needs attention.

    Exit status: 0 fine, 1 warning, 2 critical, 3 cannot see.

    Example: schedwatch check http://slurm.example.org:6820

    Args:
        url: Default: the configured clusters, or the scheduler on PATH.
    """


@_command("serve:run", group=_WATCH)
def run(*, listen: p.Listen = None, json: p.Json = False) -> None:
    """Watch, with every service in this process.

    Example: schedwatch run -c schedwatch.toml
    """


@_command("serve:serve", group=_WATCH)
def serve(service: ServiceName, /, *, listen: p.Listen = None, json: p.Json = False) -> None:
    """Run one service, on NATS and Redis.

    Example: schedwatch serve detect -c schedwatch.toml
    """


@_command("status:status", group=_ASK)
def status(*, cluster: p.Cluster = None, json: p.Json = False) -> None:
    """Show each cluster in brief, and schedwatch's own health.

    Example: schedwatch status --cluster alpha
    """


@_command("status:incidents", group=_ASK)
def incidents(*, cluster: p.Cluster = None, json: p.Json = False) -> None:
    """List the incidents that are open now.

    Example: schedwatch incidents --json
    """


@_command("ask:nodes", group=_ASK)
def nodes(
    names: p.Names = [],
    /,
    *,
    queue: p.Queues = [],
    buckets: bool = False,
    cluster: p.Cluster = None,
    json: p.Json = False,
) -> None:
    """List nodes by state, or show one node and its jobs.

    Example: schedwatch nodes 'gpu[01-08]'

    Args:
        names: One node, or a list of them. Default: all.
        buckets: Show how full the nodes are, per queue and resource.
    """


@_command("ask:queues", group=_ASK)
def queues(names: p.Names = [], /, *, cluster: p.Cluster = None, json: p.Json = False) -> None:
    """List the queues, or show one in full.

    Example: schedwatch queues gpu

    Args:
        names: Default: all.
    """


@_command("ask:pending", group=_ASK)
def pending(
    *, user: p.List = [], queue: p.Queues = [], limit: p.Count = None, cluster: p.Cluster = None, json: p.Json = False
) -> None:
    """List waiting jobs with their causes, longest first.

    Example: schedwatch pending --user ann,bob --queue gpu

    Args:
        user: Only these users' jobs.
        limit: Default: 50 on a terminal, otherwise all.
    """


@_command("ask:why", group=_ASK)
def why(jobs: p.Names, /, *, cluster: p.Cluster = None, json: p.Json = False) -> None:
    """Say why a job waits, and what to do.

    Example: schedwatch why 4182

    Args:
        jobs: One or more ids.
    """


_silence = _family("silence", "Hold notices back for a while.", _NOTICES)


@_command("silence:add", _silence, name="add")
def silence_add(
    *,
    comment: Annotated[p.Text, Parameter(alias="-m", metavar="TEXT")],
    span: Annotated[p.OptionalText, Parameter(name="--for", metavar="DURATION", group=_END)] = None,
    until: Annotated[p.OptionalText, Parameter(metavar="TIME", group=_END)] = None,
    cluster: p.List = [],
    scenario: p.List = [],
    queue: p.Queues = [],
    nodes: p.List = [],
    all: bool = False,
    json: p.Json = False,
) -> None:
    """Hold back the notices that match every option given.

    Example: schedwatch silence add --queue gpu --for 2h -m "new driver"

    Args:
        comment: Why, for whoever is on call next.
        span: Such as 2h.
        until: Such as 18:00, "tomorrow 8:00" or 2027-01-01T18:00Z.
        cluster: Only these clusters.
        scenario: Only these scenarios, such as pend_stall.
        nodes: Only these nodes, such as gpu[01-08].
        all: Every notice.
    """


@_command("silence:show", _silence, name="list")
def silence_list(*, json: p.Json = False) -> None:
    """List the silences in force."""


@_command("silence:expire", _silence, name="expire")
def silence_expire(ids: p.Names, /, *, json: p.Json = False) -> None:
    """End silences now.

    Example: schedwatch silence expire 9f3c21ab

    Args:
        ids: As the list shows them.
    """


_notify = _family("notify", "Try receivers, and send refused notices again.", _NOTICES)


@_command("notify:test", _notify, name="test")
def notify_test(receiver: p.Receiver = None, /, *, json: p.Json = False) -> None:
    """Send a test incident and its resolve.

    Example: schedwatch notify test ops
    """


@_command("notify:resend", _notify, name="resend")
def notify_resend(receiver: p.Receiver = None, /, *, json: p.Json = False) -> None:
    """Queue again the notices that a receiver refused for good."""


_dead_letters = _family("dead-letters", "Deal with messages that a service could not handle.", _WATCH)


@_command("dead_letters:show", _dead_letters, name="list")
def dead_letters_list(*, json: p.Json = False) -> None:
    """List them, with their errors."""


@_command("dead_letters:retry", _dead_letters, name="retry")
def dead_letters_retry(ids: p.LetterIds = [], /, *, json: p.Json = False) -> None:
    """Publish them again.

    Example: schedwatch dead-letters retry 1,2
    """


@_command("dead_letters:drop", _dead_letters, name="drop")
def dead_letters_drop(ids: p.LetterIds = [], /, *, json: p.Json = False) -> None:
    """Delete them."""


@_command("config:check", _family("config", "Check the configuration.", _START), name="check")
def config_check(*, json: p.Json = False) -> None:
    """Check the file and its secrets, and show who would get what.

    Example: schedwatch config check -c schedwatch.toml
    """


@_command("record:record", group=_PAST)
def record(
    file: p.Recording,
    /,
    *,
    since: Annotated[p.OptionalText, Parameter(metavar="TIME")] = None,
    no_follow: bool = False,
    anonymize: bool = False,
    cluster: p.Cluster = None,
) -> None:
    """Write what the clusters do to a file.

    Example: schedwatch record night.zst --since 12h --no-follow

    Args:
        file: A new file. It is compressed unless its name ends in .jsonl.
        since: Start from what the bus still holds, such as 12h or "yesterday 22:00".
        no_follow: With --since, stop at the present.
        anonymize: Replace user, account and job names.
    """


@_command("backtest:backtest", group=_PAST)
def backtest(
    file: p.Recording,
    /,
    *,
    against: p.File = None,
    full: bool = False,
    cluster: p.RecordedCluster = None,
    json: p.Json = False,
) -> None:
    """Show the notices that a recording would have given.

    Example: schedwatch backtest night.zst --against stricter.toml

    Args:
        against: Another configuration. Show only what differs.
        full: Print each notice whole.
    """


@_command("debug:debug", group=_PAST)
def debug(file: p.Recording, /, *, cluster: p.RecordedCluster = None) -> None:
    """Step through a recording.

    Example: schedwatch debug night.zst
    """


@_command("replay:replay", group=_PAST)
def replay(
    file: p.Recording,
    /,
    *,
    speed: Annotated[p.Text, Parameter(metavar="N|max")] = "1",
    namespace: Annotated[p.OptionalText, Parameter(metavar="NAME")] = None,
    cluster: p.RecordedCluster = None,
) -> None:
    """Publish a recording on the bus, for staging.

    Example: schedwatch replay night.zst --speed 60 --namespace staging

    Args:
        speed: How many times faster than life. Default: 1.
        namespace: In place of the configured one.
    """


@_command("import_history:import_history", name="import", group=_PAST)
def import_history(
    format: str,
    file: Path,
    /,
    *,
    output: Annotated[p.File, Parameter(alias="-o")] = None,
    columns: Annotated[p.OptionalText, Parameter(metavar="A,B,...")] = None,
    timezone: Annotated[p.Text, Parameter(metavar="ZONE")] = "UTC",
) -> None:
    """Turn accounting history into a feed.

    Example: schedwatch import sacct jobs.txt -o history.zst

    Args:
        format: sacct
        file: The history, or - for standard input.
        output: Default: standard output.
        columns: The columns of a file that has no header.
        timezone: The zone of the file's times. Default: UTC.
    """


@_command("schema:schema", group=_OTHER)
def schema(format: Literal["feed", "notice"], /) -> None:
    """Print the JSON Schema of a feed line or of a notice.

    Example: schedwatch schema feed
    """


@_command("completion:completion", group=_OTHER)
def completion(shell: Literal["bash", "zsh", "fish"], /) -> None:
    """Print a script that lets your shell complete commands.

    Example: source <(schedwatch completion bash)
    """
