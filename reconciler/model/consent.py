"""The annotation by which a job's owner lets the scheduler move it, or declines."""

from typing import NamedTuple

from reconciler.model import keys
from reconciler.model.config.findings import quote


class Consent(NamedTuple):
    is_given: bool
    fault: str | None = None


_ANSWERS = {"true": Consent(True), "false": Consent(False)}


def read_consent(text: str | None) -> Consent | None:
    """Return what the annotation says. With none, the pod's queue decides."""
    if text is None:
        return None
    fault = f'{keys.MOVABLE} is {quote(text)}, and must be "true" or "false"'
    return _ANSWERS.get(text.strip().lower(), Consent(False, fault))
