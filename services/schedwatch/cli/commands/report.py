from typing import Annotated

from cyclopts import Parameter

from schedwatch.cli import parameters as p
from schedwatch.cli.constants import CANNOT_SEE


def report(
    *,
    since: Annotated[p.Time, Parameter(help='Such as 7d or "2026-09-01". Default: 7d.')] = "7d",
    until: p.Until = None,
    html: Annotated[bool, Parameter(help="Print one self-contained page, with plots.")] = False,
    cluster: p.Cluster = None,
    json: p.Json = False,
    config: p.Config,
) -> int:
    """Sum up a period: what was lost, and why jobs waited.

    Example: schedwatch report --since 7d --cluster alpha
    """
    import sys

    from schedwatch.cli.output import print_report
    from schedwatch.cli.past import open_past, read_period
    from schedwatch.cli.recordings import ProblemPrinter
    from schedwatch.model.errors import ConfigError
    from schedwatch.query import report_on
    from schedwatch.report import describe_report

    if html and json:
        raise ConfigError("give --html or --json, not both")
    period = read_period(since, until)
    with open_past(config, problems := ProblemPrinter()) as past:
        answer = report_on(past, cluster, *period)
    if html:
        from schedwatch.web.report_page import report_page

        sys.stdout.buffer.write(report_page(answer).encode())
    else:
        print_report(answer, [] if json else describe_report(answer), json=json)
    return CANNOT_SEE if problems.count else 0
