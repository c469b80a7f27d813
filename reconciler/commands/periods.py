"""Reading --since and --until."""

import re
from contextlib import suppress
from datetime import UTC, date, datetime, time, timedelta

import typer

_SPAN = re.compile(r"(\d{1,4}) ?([mhdw])")
_UNITS = {"m": "minutes", "h": "hours", "d": "days", "w": "weeks"}


def read_period(since: str, until: str | None) -> tuple[datetime, datetime | None]:
    """Return the period's start and end in UTC.

    A time with no offset is in UTC, and a day counts whole.
    """
    first = _read("--since", since, time.min)
    last = _read("--until", until, time.max) if until else None
    if last and last < first:
        raise typer.BadParameter(
            f"{until!r} is before --since, which is {since!r}; give an earlier --since",
            param_hint="--until",
        )
    return first, last


def _read(option: str, text: str, of_a_day: time) -> datetime:
    if span := _SPAN.fullmatch(text.strip().lower()):
        return datetime.now(UTC) - timedelta(**{_UNITS[span[2]]: int(span[1])})
    with suppress(ValueError):
        return datetime.combine(date.fromisoformat(text.strip()), of_a_day, UTC)
    with suppress(ValueError, OverflowError):
        given = datetime.fromisoformat(text.strip().upper())
        return given.replace(tzinfo=given.tzinfo or UTC).astimezone(UTC)
    raise typer.BadParameter(
        f"{text!r} is neither a span such as 7d, 4w or 12h, nor a day or a time such as "
        "2026-01-31 or 2026-01-31T08:00",
        param_hint=option,
    )
