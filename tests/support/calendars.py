"""Calendars, as an operator would write them."""

import yaml

from reconciler.model.meta import format_time


def window(name, start, duration, **fields):
    """`start` is a Unix time, and `duration`, `every` and `lead` are seconds."""
    spans = {key: f"{fields.pop(key)}s" for key in ("every", "lead") if key in fields}
    return {
        "name": name,
        "start": format_time(start),
        "duration": f"{duration}s",
        **spans,
        **fields,
    }


def calendar(*windows):
    """The keys to add to the ConfigMap."""
    return {"calendar.yaml": yaml.safe_dump({"windows": list(windows)}, sort_keys=False)}
