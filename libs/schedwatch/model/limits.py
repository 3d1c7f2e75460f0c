"""What caps work, other than the nodes."""

from typing import Literal

from schedwatch.model.records import Amount, Record, Whole

# What a limit can count, beside the resources of a request. A licence's name follows its prefix.
JOBS, NODES, LICENSE = "jobs", "nodes", "license:"
# The scheduler's price for a job's resources, which no job shows.
BILLING = "billing"

# Whether the jobs of a limit share it all together, by user or by account, or whether it holds for each job, or
# for each node of a job.
Per = Literal["all", "user", "account", "job", "node"]
# All but "held" are in a resource times minutes, so a limit on run time counts minutes of JOBS.
#   held             what running jobs have
#   booked           that, for as long as their time limits still run
#   spent            what jobs have used up; one more may start while any is left
#   spent_or_booked  both; one more may start only if all that it books is left
Measure = Literal["held", "booked", "spent", "spent_or_booked"]


class JobClass(Record, frozen=True, kw_only=True):
    """The jobs that have one of these QOS, or are in one of these queues."""

    qos: tuple[str, ...] = ()
    queues: tuple[str, ...] = ()

    def has(self, qos: str, queue: str) -> bool:
        return qos in self.qos or queue in self.queues


class Limit(Record, frozen=True, kw_only=True):
    """A cap on what some jobs may use."""

    # In the scheduler's word, such as "GrpTRES".
    name: str
    # Whose it is. One that is set on a user names the account that it holds in, too.
    user: str = ""
    account: str = ""
    qos: str = ""

    # It counts the jobs of `user` that are in `accounts` and in `only`, but not those in `apart`. Empty is all.
    accounts: tuple[str, ...] = ()
    only: JobClass | None = None
    apart: JobClass = JobClass()
    # These count toward it, but another limit holds for them in its place.
    waived: JobClass = JobClass()
    # For these the scheduler alters it, in a way that is not told here.
    altered: JobClass = JobClass()
    # Whether a job goes on counting while it is suspended.
    counts_suspended: bool = True

    resource: str = JOBS
    measure: Measure = "held"
    per: Per = "all"
    # None: there may be such a limit, but it cannot be read.
    allowed: Amount | None = None
    # A job must ask for at least `allowed`.
    minimum: bool = False
    # False if it is not known whether the scheduler enforces it.
    enforced: bool = True
    # By QOS, how much a minute counts for, where that is not 1.
    weights: dict[str, Amount] = {}

    # The scheduler's own figure, which may be minutes old: what is spent, or else what is held or booked.
    # By user or by account if it is shared that way, and otherwise under "". None: the scheduler does not say.
    used: dict[str, Amount] | None = None
    # What the scheduler says of a job that it holds back, as in `Reason.raw`.
    reasons: tuple[str, ...] = ()

    def counts(self, qos: str, queue: str) -> bool:
        """Whether it counts such a job, given that the job is of its user and accounts."""
        return (self.only is None or self.only.has(qos, queue)) and not self.apart.has(qos, queue)

    def holds_for(self, qos: str, queue: str) -> bool:
        return self.counts(qos, queue) and not self.waived.has(qos, queue)


class License(Record, frozen=True, kw_only=True):
    """A licence that the scheduler counts. The figures may be minutes old."""

    total: Whole
    used: Whole = 0
    # Set aside by reservations.
    reserved: Whole = 0
    # Taken from the licence server by work that this scheduler did not start.
    used_elsewhere: Whole = 0
