"""Jobs' last records in little memory, since the recorder holds one for each job of the cluster."""

import zlib
from collections.abc import Iterator, MutableMapping

from reconciler.model.history import read_story
from reconciler.state.history.archive import StoredStory, row_of

_WINDOW_BITS = 11


class PackedRows(MutableMapping[str, StoredStory]):
    """Each is deflated against the first, which has most of its words."""

    def __init__(self) -> None:
        self._packed: dict[str, bytes] = {}  # a byte for `is_own`, and the text
        self._sample = b""

    def __setitem__(self, id_: str, row: StoredStory) -> None:
        self._sample = self._sample or row.text[: 1 << _WINDOW_BITS]
        packer = zlib.compressobj(wbits=-_WINDOW_BITS, memLevel=4, zdict=self._sample)
        self._packed[id_] = bytes([row.is_own]) + packer.compress(row.text) + packer.flush()

    def __getitem__(self, id_: str) -> StoredStory:
        packed = self._packed[id_]
        text = zlib.decompressobj(-_WINDOW_BITS, self._sample).decompress(packed[1:])
        row = row_of(read_story(text), text)
        row.is_own = bool(packed[0])
        return row

    def __delitem__(self, id_: str) -> None:
        del self._packed[id_]

    def __contains__(self, id_: object) -> bool:
        return id_ in self._packed

    def __iter__(self) -> Iterator[str]:
        return iter(self._packed)

    def __len__(self) -> int:
        return len(self._packed)

    def packed_size(self, id_: str) -> int:
        return len(self._packed.get(id_, b""))
