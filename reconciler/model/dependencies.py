"""The annotation that names the jobs after which a job is to start."""

import re

from reconciler.model import keys
from reconciler.model.config.findings import quote
from reconciler.model.memo import remembered

MAX_DEPENDENCIES = 100
"""Jobs that one `gang-reconciler/after` names."""
_NAME = re.compile(r"(?:[A-Za-z]{1,63}/)?[A-Za-z0-9][-A-Za-z0-9_.]{0,252}")
_SEPARATOR = re.compile(r"[,\s]+")


@remembered(1024)
def read_after(text: str | None) -> tuple[str, ...]:
    """Return each NAME or KIND/NAME once. One too many is kept, for `after_fault` to find."""
    names = dict.fromkeys(filter(None, _SEPARATOR.split(text or "")))
    return tuple(names)[: MAX_DEPENDENCIES + 1]


def after_fault(names: tuple[str, ...]) -> str | None:
    if len(names) > MAX_DEPENDENCIES:
        return f"{keys.AFTER} names over {MAX_DEPENDENCIES} jobs, which is the limit"
    if bad := next((name for name in names if not _NAME.fullmatch(name)), None):
        return f"{keys.AFTER}: {quote(bad)} is not the name of a job, such as prep or job/prep"
    return None
