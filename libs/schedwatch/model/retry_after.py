"""HTTP's Retry-After header."""

import time
from email.utils import parsedate_to_datetime


def seconds_to_wait(header: str) -> float | None:
    """It holds seconds or a date. None if it holds neither."""
    try:
        return max(0, float(header) if header.isdigit() else parsedate_to_datetime(header).timestamp() - time.time())
    except (ValueError, OverflowError):
        return None
