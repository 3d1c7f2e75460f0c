"""What a queue may use of each kind of hardware, where queues lend to each other."""

from schedwatch.model.records import Record, Resources


class Quota(Record, frozen=True, kw_only=True):
    """A queue's share of one flavor of hardware, for the resources that are in `nominal`."""

    queue: str
    flavor: str
    # The queues of a cohort borrow what the others leave unused.
    cohort: str = ""
    nominal: Resources
    # What is above the nominal amount is borrowed.
    used: Resources = {}
    # What one more job could have now, and what it could if nothing ran. A resource that is left out is not known.
    free: Resources = {}
    most: Resources = {}
