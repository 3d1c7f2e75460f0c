"""Every key and queue of the store. These names are part of the stored format, so they never change.

A `receiver` is the key of its route, which outlives a change of its name.
"""

# The state of a replay stands under this prefix, so that clearing it cannot touch live incidents.
REPLAY = "replay:"
# While this key exists, nothing is expected of a cluster that has never been polled.
REPLAY_MARK = REPLAY + "mark"

# Prefixes that are listed.
LAST_POLLS = "poll:"
POLL_LEASES = "lease:poll:"
INCIDENT_RECORDS = "detect:"
DELIVERY_STATES = "story:"
# Marks each incident whose end some receiver may yet have to be told.
UNSETTLED = "unsettled:"

# schedwatch's own incidents. No cluster has an empty name.
SELF_RECORD = INCIDENT_RECORDS
SILENCES = "silences"
RECEIVERS = "receivers"
LOSSES = "losses"
# Written only to learn whether the store can be written.
WRITE_PROBE = "ready"


def last_poll(cluster: str) -> str:
    return LAST_POLLS + cluster


def poll_lease(cluster: str) -> str:
    return POLL_LEASES + cluster


def observation(cluster: str) -> str:
    """The last good one."""
    return f"observation:{cluster}"


def snapshot(cluster: str) -> str:
    """The last one that could see the cluster."""
    return f"snapshot:{cluster}"


def last_judged(cluster: str) -> str:
    return f"judged:{cluster}"


def trend(cluster: str) -> str:
    return f"trend:{cluster}"


def of_source(cluster: str, name: str) -> str:
    """For what a scheduler's reader keeps for itself."""
    return f"{name}:{cluster}"


def incident_record(cluster: str, *, replayed: bool = False) -> str:
    return REPLAY * replayed + INCIDENT_RECORDS + cluster


def last_notice(incident: str) -> str:
    """With nothing cut."""
    return f"notice:{incident}"


def delivery_state(incident: str, *, replayed: bool = False) -> str:
    return REPLAY * replayed + DELIVERY_STATES + incident


def unsettled(incident: str, *, replayed: bool = False) -> str:
    return UNSETTLED + REPLAY * replayed + incident


def outbox(receiver: str) -> str:
    return f"outbox:{receiver}"


def refused(receiver: str) -> str:
    return f"refused:{receiver}"


def delivery_failure(receiver: str) -> str:
    return f"trouble:{receiver}"


def delivery_lease(receiver: str) -> str:
    return f"lease:deliver:{receiver}"


def receipts(receiver: str, incident: str) -> str:
    return f"receipts:{receiver}:{incident}"


def of_channel(receiver: str, name: str, *, replayed: bool = False) -> str:
    """For what a receiver's channel keeps for itself."""
    return f"{REPLAY * replayed}channel:{receiver}:{name}"


def roster(service: str) -> str:
    return f"roster:{service}"


def claim(service: str) -> str:
    return f"claim:{service}"


def checked(topic: str) -> str:
    """How far the store has been checked against what the bus has kept of a topic."""
    return f"checked:{topic}"
