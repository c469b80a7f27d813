"""What a validator has to say, and the small helpers that word it."""

from collections.abc import Iterable
from dataclasses import dataclass
from difflib import get_close_matches

MAX_FINDINGS = 200
"""Errors that are shown for one text, and as many warnings."""
_LONGEST_VALUE = 80


@dataclass(frozen=True, slots=True)
class Finding:
    line: int | None
    path: str  # a queue path, a place such as placementrules[2], or a ConfigMap key
    message: str
    source: str = ""  # the ConfigMap key whose text the line counts in

    def __str__(self) -> str:
        place = " ".join(filter(None, (self.source, f"line {self.line}" if self.line else "")))
        text = ": ".join(filter(None, (place, self.path, self.message)))
        # Names come from the file, and must not break the line or drive a terminal.
        return "".join(each if each.isprintable() else repr(each)[1:-1] for each in text)


class Findings:
    """Collects errors and warnings, up to a bound on each."""

    def __init__(self, *, stored: bool = False) -> None:
        self.stored = stored  # it is a last good config, which an earlier release may have accepted
        self._errors: dict[Finding, None] = {}
        self._warnings: dict[Finding, None] = {}

    def error(self, line: int | None, path: str, message: str) -> None:
        if len(self._errors) <= MAX_FINDINGS:
            self._errors[Finding(line, path, message)] = None

    def warn(self, line: int | None, path: str, message: str) -> None:
        if len(self._warnings) <= MAX_FINDINGS:
            self._warnings[Finding(line, path, message)] = None

    def suggest(self, word: str, choices: Iterable[str]) -> str:
        """Return `; did you mean 'max'?`, or nothing. A flood of faults is not worth the search."""
        if max(len(self._errors), len(self._warnings)) > MAX_FINDINGS:
            return ""
        by_lower = {choice.lower(): choice for choice in choices}
        word = word[:_LONGEST_VALUE].lower()
        close = get_close_matches(word, by_lower, n=1, cutoff=0.7) or [
            choice for choice in by_lower if word.startswith(choice)
        ]
        return f"; did you mean {by_lower[close[0]]!r}?" if close else ""

    @property
    def errors(self) -> tuple[Finding, ...]:
        return _in_order(self._errors, "errors")

    @property
    def warnings(self) -> tuple[Finding, ...]:
        return _in_order(self._warnings, "warnings")


def _in_order(findings: Iterable[Finding], kind: str) -> tuple[Finding, ...]:
    ordered = sorted(findings, key=lambda finding: finding.line or 0)
    if len(ordered) > MAX_FINDINGS:
        ordered[MAX_FINDINGS:] = [Finding(None, "", f"only {MAX_FINDINGS} {kind} are shown")]
    return tuple(ordered)


def clip(text: str) -> str:
    return text if len(text) <= _LONGEST_VALUE else f"{text[:_LONGEST_VALUE]}..."


def quote(text: str) -> str:
    return repr(clip(text))
