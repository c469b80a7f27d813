"""Measuring and taming JSON text without decoding it, in linear time and little memory."""

from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

_DEEPEST_KEPT = 32  # deeper than any field of an outline
_CHUNK_BYTES = 1 << 20
_STEPS = bytes(1 if byte in b"[{" else 255 if byte in b"]}" else 0 for byte in range(256))


def has_more_values(text: bytes, most: int) -> bool:
    """A value is the first in its array or object, or else follows a comma."""
    values = 0
    for _, chunk, outside in _chunks(text):
        syntax = np.frombuffer(chunk, np.uint8)[outside].tobytes()
        values += sum(map(syntax.count, (b",", b"[", b"{")))
        if values > most:
            return True
    return False


def tamed(text: bytes) -> bytes:
    """Return JSON of the same length, with deep parts blank and no escaped surrogate."""
    # Valid JSON has no NUL, so two can stand for an escaped backslash meanwhile.
    paired = text.replace(b"\\\\", b"\0\0").replace(b"\\ud", b"\\u0").replace(b"\\uD", b"\\u0")
    tame, depth = np.frombuffer(bytearray(paired.replace(b"\0", b"\\")), np.uint8), 0
    for start, chunk, outside in _chunks(text):
        steps = np.frombuffer(chunk.translate(_STEPS), np.int8) * outside
        depths = steps.cumsum(dtype=np.int32) + depth
        # An opening bracket counts where it stands, so the outermost pair of a deep part is kept.
        tame[start : start + len(chunk)][depths - (steps > 0) > _DEEPEST_KEPT] = ord(" ")
        depth = int(depths[-1])
    return tame.tobytes()


def _chunks(text: bytes) -> Iterator[tuple[int, bytes, NDArray[np.bool_]]]:
    """Yield each chunk's offset, its bytes, and which of them are in no string."""
    unescaped, in_string = text.replace(b"\\\\", b"__").replace(b'\\"', b"__"), False
    for start in range(0, len(text), _CHUNK_BYTES):
        chunk = unescaped[start : start + _CHUNK_BYTES]
        inside = np.logical_xor.accumulate(np.frombuffer(chunk, np.uint8) == ord('"')) ^ in_string
        in_string = bool(inside[-1])
        yield start, chunk, ~inside
