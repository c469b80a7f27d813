"""Regular expressions in Go's syntax. RE2 matches in linear time, so none can stall a loop."""

from dataclasses import dataclass, field
from typing import Any, Self

import re2  # type: ignore[import-untyped]

MAX_PATTERN_LENGTH = 4096
"""Characters in a regular expression. It may compile to 256 KiB. Matching takes linear time."""
MAX_PATTERNS = 1000
"""Regular expressions in one filter list or ConfigMap key."""
MAX_UNICODE_CLASSES = 10
"""Unicode classes in one such list. They are slow to compile."""
MAX_INSTRUCTIONS = 50_000
"""Instructions that one such list compiles to."""

_OPTIONS = re2.Options()
_OPTIONS.log_errors = False
_OPTIONS.never_capture = True
_OPTIONS.max_mem = 256 * 1024


class PatternError(ValueError):
    """The text is not a regular expression that we can use."""


@dataclass(frozen=True, slots=True)
class Patterns:
    """Unanchored expressions, of which one must match. With none, nothing matches."""

    texts: tuple[str, ...] = ()
    _compiled: tuple[Any, ...] = field(default=(), compare=False, repr=False)

    @classmethod
    def compile(cls, *texts: str) -> Self:
        if len(texts) > MAX_PATTERNS:
            raise PatternError(f"there are {len(texts)} expressions; the most is {MAX_PATTERNS}")
        if sum(text.lower().count(r"\p") for text in texts) > MAX_UNICODE_CLASSES:
            raise PatternError(rf"there are over {MAX_UNICODE_CLASSES} classes such as \pL")
        compiled, instructions = [], 0
        for text in texts:
            compiled.append(pattern := compile_pattern(text))
            instructions += pattern.programsize
            if instructions > MAX_INSTRUCTIONS:
                raise PatternError(f"they compile to over {MAX_INSTRUCTIONS:,} instructions")
        return cls(texts, tuple(compiled))

    def __bool__(self) -> bool:
        return bool(self.texts)

    @property
    def size(self) -> int:
        """Return how many instructions they compile to."""
        return sum(pattern.programsize for pattern in self._compiled)

    def matches(self, text: str) -> bool:
        return any(pattern.search(text) for pattern in self._compiled)


def compile_pattern(text: str) -> Any:
    if len(text) > MAX_PATTERN_LENGTH:
        raise PatternError(f"it has {len(text)} characters; the most is {MAX_PATTERN_LENGTH}")
    try:
        return re2.compile(text, _OPTIONS)
    except re2.error as error:
        raise PatternError(error.args[0].decode(errors="replace")[:100]) from error
