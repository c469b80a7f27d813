"""A recording's file, which one process appends to, and the key that replaces its names."""

import fcntl
import os
import secrets
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO, TypeVar

import msgspec

from reconciler.model.history import Story, read_story
from reconciler.model.recording import FIRST_BYTES, Heartbeat, ObjectRecord, read_entry

T = TypeVar("T")
_KEY_BYTES = 32
_ENTRY = b'{"event"'


class BadRecording(Exception):
    """Its text names the file, and says what to do."""


class RecordingFile:
    def __init__(self, path: Path, file: BinaryIO) -> None:
        self.path, self._file = path, file
        self.lines = 0
        self.torn_line: int | None = None  # which a crash had left, and which has been dropped
        if not FIRST_BYTES.startswith(file.read(len(FIRST_BYTES))):
            raise BadRecording(f"{path} exists and is no recording; choose another name")
        for line in self._lines():
            if line.endswith(b"\n"):
                self.lines += 1
            else:
                self.torn_line = self.lines + 1
                file.truncate(file.tell() - len(line))

    def entries(self) -> Iterator[Heartbeat | ObjectRecord]:
        return self._read(read_entry, are_entries=True)

    def stories(self) -> Iterator[Story]:
        return self._read(read_story, are_entries=False)

    def append(self, line: bytes) -> None:
        self._file.write(line + b"\n")
        self.lines += 1

    def flush(self) -> None:
        self._file.flush()

    def key(self) -> bytes:
        """Return the key in FILE.key, which a new recording makes."""
        path = self.path.with_name(f"{self.path.name}.key")
        if not (self.lines or path.exists()):
            path.touch(mode=0o600)
            path.write_text(f"{secrets.token_hex(_KEY_BYTES)}\n")
        if not path.exists() or len(key := path.read_bytes().strip()) < _KEY_BYTES:
            raise BadRecording(
                f"{path} is missing or cut short, so the names in {self.path} cannot be kept "
                "consistent; bring it back, or record to another file"
            )
        return key

    def _lines(self) -> BinaryIO:
        self._file.seek(0)
        return self._file

    def _read(self, decode: Callable[[bytes], T], *, are_entries: bool) -> Iterator[T]:
        for number, line in enumerate(self._lines(), 1):
            if line.startswith(_ENTRY) == are_entries and line.strip():
                try:
                    yield decode(line)
                except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
                    advice = "delete that line, or record to another file"
                    raise BadRecording(f"{self.path}: line {number}: {error}; {advice}") from error


@contextmanager
def open_recording(path: Path) -> Iterator[RecordingFile]:
    """Open it for appending, or make it. Raises BadRecording or OSError."""
    if path.suffix.lower() == ".gz" or (path.exists() and not path.is_file()):
        raise BadRecording(f"{path}: a recording is a plain file, such as week.jsonl")
    with path.open("a+b") as file:
        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError as error:
            raise BadRecording(f"another recorder is writing to {path}") from error
        file.seek(0)
        yield RecordingFile(path, file)
        file.flush()
        os.fsync(file.fileno())
