"""Lengths of time as users write them: 30s, 5min, 4h, 90d, 2w, 1y."""

import re
from typing import Annotated

from pydantic import AfterValidator

from foxhunt_lit.data.bars import DAY, SECOND

UNITS = {
    "ms": SECOND // 1000,
    "s": SECOND,
    "min": 60 * SECOND,
    "h": 3600 * SECOND,
    "d": DAY,
    "w": 7 * DAY,
    "y": 365 * DAY,
}
LONGEST = 200 * UNITS["y"]


def nanoseconds(duration: str) -> int:
    match = re.fullmatch(rf"([0-9]+)({'|'.join(UNITS)})", duration.lower())
    if not match or not 0 < int(match[1]) * UNITS[match[2]] <= LONGEST:
        raise ValueError("write a duration such as 30s, 5min, 4h, 90d, 2w or 1y")
    return int(match[1]) * UNITS[match[2]]


def _checked(duration: str) -> str:
    nanoseconds(duration)
    return duration


Duration = Annotated[str, AfterValidator(_checked)]
