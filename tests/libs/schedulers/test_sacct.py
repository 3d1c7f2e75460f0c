"""sacct's output in each of its layouts, and as spreadsheets save it."""

import csv
import io
import json
from datetime import UTC, datetime
from zoneinfo import ZoneInfo

import pytest
from hypothesis import given
from hypothesis import strategies as st

from schedwatch.model.errors import SchedwatchError
from schedwatch.schedulers.slurm.sacct import import_sacct

CLEAN = """\
JobID|User|Partition|State|Submit|Start|End|ExitCode|NNodes|NodeList
12|zoë|gpu|COMPLETED|2026-03-04T08:00:05|2026-03-04T08:01:07|2026-03-04T08:09:11|0:0|1|n1
1300|bob|cpu|FAILED|2026-03-04T13:00:05|2026-03-04T13:01:07|2026-03-14T00:09:11|1:0|2|n[2,5]
14|bob|cpu|OUT_OF_MEMORY|2026-03-04T13:02:05|2026-03-04T13:03:07|2026-03-04T13:19:11|0:125|1|n4
"""
HEADER, *ROWS = (line.split("|") for line in CLEAN.splitlines())
END = "2026-03-04T08:09:11"


def imported(text, zone=UTC):
    """The last state of each job, the problems, and the notes."""
    problems = []
    lines, notes = import_sacct(io.StringIO(text), [], zone, problems.append)
    jobs = {job["id"]: job for line in lines for job in json.loads(line).get("jobs", ())}
    return jobs, problems, " ".join(notes)


def saved(columns=(), change=str, rows=ROWS, **dialect):
    file = io.StringIO()
    changed = [
        [change(cell) if name in columns else cell for name, cell in zip(HEADER, row, strict=True)] for row in rows
    ]
    csv.writer(file, lineterminator="\n", **dialect).writerows([HEADER, *changed])
    return file.getvalue()


def with_times(change, rows=ROWS):
    return saved(("Submit", "Start", "End"), lambda cell: change(datetime.fromisoformat(cell + "Z")), rows)


def with_exit_codes(*forms):
    return saved(["ExitCode"], dict(zip(("0:0", "1:0", "0:125"), forms, strict=True)).get)


def aligned(header, rows, widths):
    """As sacct prints without -P: padded by bytes, and cut with a +."""

    def cell(text, width):
        raw = text.encode()
        return (raw[: width - 1] + b"+" if len(raw) > width else raw).rjust(width).decode() + " "

    return "".join("".join(map(cell, row, widths)) + "\n" for row in (header, ["-" * width for width in widths], *rows))


SAME = {
    "aligned": aligned(HEADER, ROWS, [12, 9, 10, 10, 19, 19, 19, 8, 8, 15]),
    "aligned, and joined with cat": "".join(aligned(HEADER, [row], [19] * 10) for row in ROWS),
    "spaces": CLEAN.replace("|", "  "),
    "own delimiter": CLEAN.replace("|", "|#"),
    "commas that sacct does not quote": CLEAN.replace("|", ","),
    "semicolons, all quoted": saved(delimiter=";", quoting=csv.QUOTE_ALL),
    "from a chat": f"```text\n{CLEAN}```\n",
    "markdown": "".join(f"| {' | '.join(row)} |\n" for row in (HEADER, ["---"] * 10, *ROWS)),
    "title and total": f"Jobs by JobID\n$ sacct -o User,JobID,State,End\n{saved()}Total,,,,,,,,4,\n",
    "accents apart": CLEAN.replace("ë", "e\u0308"),
    "12.0": saved(("JobID", "NNodes"), "{}.0".format),
    "1,300": saved(["JobID"], lambda cell: f"{int(cell):,}"),
    "2E+00": saved(["NNodes"], "{}E+00".format),
    "day first": with_times("{:%d/%m/%Y %H:%M:%S}".format),
    "month first": with_times("{:%-m/%-d/%y %-I:%M:%S %p}".format),
    "dots": with_times("{:%d.%m.%Y %H:%M:%S}".format),
    "year first": with_times("{:%Y/%m/%d %-H:%M:%S}".format),
    "month's name": with_times("{:%-d %b %Y %H:%M:%S}".format),
    "ctime": with_times(datetime.ctime),
    "day numbers": with_times(lambda at: f"{at.timestamp() / 86400 + 25569:.6f}"),
    "epoch with a point": with_times(datetime.timestamp),
    "exit code as a time": with_exit_codes("00:00:00", "01:00:00", "02:05:00"),
    "exit code as am": with_exit_codes("12:00:00 AM", "1:00:00 AM", "2:05 AM"),
    "exit code as part of a day": with_exit_codes("0", "0.041666667", "0,086805556"),
}


@pytest.mark.parametrize("form", SAME)
def test_another_form_gives_the_same_jobs(form):
    jobs, problems, _ = imported(SAME[form])
    assert (jobs, problems) == (imported(CLEAN)[0], [])
    assert (jobs["1300"]["exit_code"], jobs["14"]["signal"], list(jobs["1300"]["placement"])) == (1, 125, ["n2", "n5"])


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (with_times("{:%d/%m/%Y %H:%M}".format, ROWS[:1]), "line 2: Submit is .* can be 2026-03-04 or 2026-04-03"),
        (with_times("{:%d/%m/%y %H:%M}".format), "can be 2004-03-26 or 2026-03-04"),
        (with_times("{:%Y-%m-%d}".format), "no time of day"),
        (with_times("{:%d %b %H:%M}".format), "not a date with its year"),
        (with_times(lambda at: f"{at.timestamp():.2E}"), "a spreadsheet has rounded"),
        (saved(["JobID"], lambda _: "1.23E+07"), "a spreadsheet has rounded"),
        (saved(["JobID"], "{}.batch".format), "only job steps"),
        (saved(rows=[]), "no row below its header"),
        ("", "it is empty"),
        (CLEAN.encode("utf-16").decode(errors="replace"), "not UTF-8"),
        (CLEAN.replace("|", "^"), "not separated by"),
        ('{\n"jobs": []}', "it is JSON"),
        (aligned(["JobID", "State"], [["1", "FAILED"]], [12, 10]), "no column End"),
        (aligned(["JobID", "State", "End"], [["12345678_1234", "FAILED", END]], [12, 10, 19]), "sacct has cut it"),
        (f"JobID|JobName|User|Comment|State|End\n1|a|b|ann|c|FAILED|{END}", "JobName, Comment leaves unclear"),
    ],
    ids=lambda value: value[:30],
)
def test_a_file_with_no_job_is_refused_with_its_cause(text, cause):
    with pytest.raises(SchedwatchError, match=cause):
        imported(text)


def test_dates_in_both_orders_settle_nothing():
    rows = [f"{number},FAILED,{day}/2026 8:00" for number, day in enumerate(("14/03", "04/03", "03/14"), 1)]
    jobs, (problem,), _ = imported("\n".join(["JobID,State,End", *rows]))
    assert (sorted(jobs), problem[:6], "can be" in problem) == (["1", "3"], "line 3", True)


@pytest.mark.parametrize(
    "table",
    ["JobID|User\n12|ann\n12.0|", "JobID|User\n12.0|ann\n12.0|", "JobID|User\n12.0|ann\n12|ann", "JobID\n12.0\n12.0"],
)
def test_step_zero_is_not_taken_for_a_job(table):
    header, *rows = table.split("\n")
    jobs, _, notes = imported("\n".join([f"{header}|State|End", *(f"{row}|FAILED|{END}" for row in rows)]))
    assert (list(jobs), "Read 1 job," in notes, "left out 1 job step." in notes) == (["12"], True, True)


texts = st.text('ab |"/=', max_size=12)


@given(texts, texts, texts, texts, st.sampled_from(["", "|"]))
def test_pipes_in_free_text_move_no_other_field(name, comment, folder, command, ending):
    header = "JobID|JobName|State|Comment|End|WorkDir|ExitCode|User|SubmitLine"
    row = f"7|x{name}x|FAILED|{comment}|{END}|/{folder}|3:0|ann|sbatch {command}"
    jobs, problems, _ = imported(f"{header}{ending}\n{row}{ending}\n")
    assert ([jobs["7"][key] for key in ("name", "user", "exit_code")], problems) == ([f"x{name}x", "ann", 3], [])


@pytest.mark.parametrize(
    "text",
    [
        f"JobID|State|SubmitLine|End\n1|FAILED|sbatch --wrap a ||\n b|{END}\n2|FAILED|sbatch|{END}",
        f"JobID|State|End|SubmitLine\n1|FAILED|{END}|sbatch --wrap a\nb | c\n2|FAILED|{END}|sbatch",
        f'JobID,Note,State,End\n1,"a\nb",FAILED,{END}\n2,,FAILED,{END}',
    ],
)
def test_a_line_break_in_a_cell_stays_in_its_row(text):
    jobs, problems, _ = imported(text)
    assert (list(jobs), problems) == (["1", "2"], [])


def test_a_row_that_is_cut_short_takes_no_other_with_it():
    jobs, problems, _ = imported(f"JobID|JobName|State|End|SubmitLine\n1|a|FAI\n2|b|FAILED|{END}|sbatch\n3|c|FAI")
    assert (list(jobs), [problem[:6] for problem in problems]) == (["2"], ["line 2", "line 4"])


def test_a_bad_count_is_named_and_its_job_is_kept():
    jobs, (problem,), _ = imported(CLEAN.replace("|2|", "|#REF!|"))
    assert (jobs["1300"]["state"], problem.partition(";")[0]) == ("failed", "line 3: NNodes is '#REF!'")


def test_what_aligned_columns_have_cut_is_said_and_no_node_is_made_up():
    jobs, problems, notes = imported(
        aligned(HEADER, ROWS, [12, 9, 10, 10, 19, 19, 19, 8, 8, 5]).replace("Node+", "NodeList")
    )
    assert ("placement" in jobs["1300"], problems, "cut values of NodeList" in notes) == (False, [], True)


@pytest.mark.parametrize(
    ("name", "said"), [("Bob", "kept apart, as in Slurm: Bob, bob."), ("b\ufffdb", "not all UTF-8")]
)
def test_a_name_that_may_be_a_misspelling_is_pointed_out(name, said):
    assert said in imported(CLEAN.replace("bob", name, 1))[2]


def test_a_job_ends_after_its_start_in_the_hour_that_comes_twice():
    text = "JobID|State|Start|End\n1|FAILED|2026-10-25T02:50:00|2026-10-25T02:10:00"
    job = imported(text, ZoneInfo("Europe/Berlin"))[0]["1"]
    assert (job["started_at"], job["ended_at"]) == ("2026-10-25T00:50:00Z", "2026-10-25T01:10:00Z")
