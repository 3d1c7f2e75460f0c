"""Every capture of volclava, and other people's output of IBM's LSF."""

import gzip
import json
import re
from collections import Counter

import pytest

from schedwatch.model.errors import PollError
from schedwatch.schedulers.lsf.facts import Hardware, parse_hardware, parse_is_lava
from tests.support import captures, lsf
from tests.support.stand_ins import StandIns

DOWN = ("server_down", "cluster_down")


def sample(pattern):
    (file,) = (captures.corpus() / "samples/lsf").glob(pattern)
    return file.read_text()


def test_every_capture_is_read_as_it_was_set_up_and_its_waits_get_the_right_cause(tmp_path):
    folders = [each for each in sorted(captures.corpus().glob("captures/volclava/*/*")) if each.name not in DOWN]
    counts = sum((lsf.check_capture(each, tmp_path / each.name) for each in folders), Counter())
    print(len(folders), counts)
    assert len(folders) >= 13
    assert counts.keys() <= {"right", "cannot_tell"}
    assert counts["right"] >= 0.9 * counts.total() > 40


@pytest.mark.parametrize("name", DOWN)
def test_a_master_that_does_not_answer_fails_the_poll_in_its_own_words(name, tmp_path):
    (folder,) = captures.corpus().glob(f"captures/volclava/*/{name}")
    failure = json.loads((folder / "manifest.json").read_text())["bhosts-w-once.txt.gz"]
    commands = lsf.answer(StandIns(tmp_path))
    output = gzip.decompress((folder / "bhosts-w-once.txt.gz").read_bytes())
    commands.answer("bhosts -l", output, failure["exit"], failure["stderr"])
    with pytest.raises(PollError, match=re.escape(failure["stderr"].strip())):
        lsf.poll(lsf.source(commands))


def test_ibms_tables_are_read(tmp_path):
    ((name, hardware),) = parse_hardware(sample("DataDog*/lshosts.txt")).items()
    assert hardware == Hardware("X86_64", "Intel_E5", 4, 16030 * 2**20)
    assert not parse_is_lava(sample("DataDog*/lsid.txt"))
    commands = lsf.answer(StandIns(tmp_path), hosts=[lsf.host(name, slots=4)])
    for command, file in {"lshosts -w": "lshosts", "lsload -w": "lsload", lsf.JOBS: "bjobs_no_jobs"}.items():
        commands.answer(command, sample(f"DataDog*/{file}.txt").encode())
    seen = lsf.poll(lsf.source(commands))
    assert (seen.jobs, seen.gaps, seen.moving.load) == ({}, (), {name: 0})


@pytest.mark.parametrize(("command", "file"), [("bhosts -l", "bhosts"), ("bqueues -l", "bqueues"), (lsf.JOBS, "bjobs")])
def test_ibms_other_formats_fail_the_poll(command, file, tmp_path):
    commands = lsf.answer(StandIns(tmp_path))
    commands.answer(command, sample(f"DataDog*/{file}.txt").encode())
    with pytest.raises(PollError, match="not what LSF prints"):
        lsf.poll(lsf.source(commands))


def test_ibms_requirements_and_reasons_are_read(tmp_path):
    records = json.loads(sample("tannermcrae*/bjobs-p.json"))["RECORDS"]
    jobs = [
        lsf.job(
            each["JOBID"],
            options=f", {each['NREQ_SLOT']} Task(s)",
            reasons=[each["PEND_REASON"].rstrip(";")],
            combined=each["COMBINED_RESREQ"],
        )
        for each in records
    ]
    seen = lsf.poll(lsf.source(lsf.answer(StandIns(tmp_path), jobs=jobs, release=lsf.IBM)))
    assert [job.request for job in seen.jobs.values()] == [{"cpu": cpus, "memory": 2**29} for cpus in (1, 1, 2)]
    # They reserve a terabyte of /tmp, which is not read.
    assert set(lsf.causes(seen).values()) == {"cannot_tell"}
