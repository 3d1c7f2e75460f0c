import shlex
from unittest.mock import AsyncMock

import pytest

from schedwatch.model.errors import PollError
from schedwatch.model.order import SET_BY_HAND
from schedwatch.schedulers.slurm.priority import read_priority_factors
from tests.support.jobs import job, observed


async def read(lines, *jobs, asked=()):
    run = AsyncMock(return_value="\n".join(lines).encode())
    found = await read_priority_factors(run, observed(*jobs), asked)
    assert shlex.join(run.call_args.args) == " ".join(run.call_args.args)
    return found


async def test_each_factor_is_read_for_the_record_that_has_that_number():
    lines = [
        "12,batch,51,1,2,3,4,5,6,-7,8,cpu=21,gres/gpu=24",
        "13,batch,66,0,0,0,66,0,0,0,0,",
        "14,batch,62,0,0,0,0,0,0,0,0,cpu=62",
        "14,short,21,0,0,0,0,0,0,0,0,cpu=21",
        "15,batch,2,0,0,0,0,0,0,0,0,",
        "16,batch,7,0,0,0,0,0,0,0,-7,",
        "17,batch,1,0,0,0,0,0,0,0,0,",
        "20,batch,5,5,0,0,0,0,0,0,0,",
    ]
    jobs = [job("12"), job("13_[0-9]", tasks=9), job("14", priority=60), job("15"), job("13_3", alias="16"), job("17")]
    every = {"age": 1, "association": 2, "fair share": 3, "job size": 4, "queue": 5, "QOS": 6, "site factor": -7}
    assert await read(lines, *jobs, job("19+1", alias="20")) == {
        "12": every | {"nice": -8, "resources": 45},
        "13": {"job size": 66},
        "14": {"resources": 62},
        "15": {SET_BY_HAND: 2},
        "13_3": {"nice": 7},
        "17": {},
        "19+1": {"age": 5},
    }


@pytest.mark.parametrize(
    "bad", ["", "1,batch", "1,batch,5,5", "1,b,5,nan,0,0,0,0,0,0,0,", f"1,b,5,{2**70},0,0,0,0,0,0,0,"]
)
async def test_a_bad_line_costs_only_itself(bad):
    lines = [bad, "2,batch,5,5,0,0,0,0,0,0,0,", "404,batch,5,5,0,0,0,0,0,0,0,"]
    assert await read(lines, job("1"), job("2")) == {"2": {"age": 5}}


async def test_of_many_jobs_the_first_and_those_asked_about_are_kept():
    jobs = [job(str(number), user="bob" if number in (3, 4) else "ada") for number in range(1, 1001)]
    lines = [f"{number},{'gpu' if number == 1 else 'batch'},{number},9,0,0,0,0,0,0,0," for number in range(1, 1001)]
    assert sorted(map(int, await read(lines, *jobs, asked=["500", "none"]))) == [1, 4, 500, *range(981, 1001)]


async def test_a_failure_is_not_taken_for_having_no_factors():
    with pytest.raises(PollError):
        await read_priority_factors(AsyncMock(side_effect=PollError("sprio failed")), observed(job("1")))
