from collections.abc import Iterator

from manual.markdown import code, section, table
from manual.source import constants, described, details
from reconciler.model import events, wait_reasons


def blocks() -> Iterator[str]:
    yield "# Reasons and events"
    yield "## Why a pod waits"
    yield details(wait_reasons)
    for name, reason in sorted(constants(wait_reasons), key=lambda pair: pair[1]):
        yield section(3, reason, described(wait_reasons, name))
    yield "## Events"
    yield details(events)
    rows = (
        (code(kind.reason), code(kind.action), described(events, name))
        for name, kind in sorted(constants(events), key=lambda pair: pair[1].reason)
    )
    yield table(("Reason", "Action", "When"), rows)
