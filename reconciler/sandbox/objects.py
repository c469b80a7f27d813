"""A live copy of the objects of one kind."""

from collections.abc import Callable, Iterator
from typing import Literal

from reconciler.model.json import Json

Change = Literal["put", "drop"]


def version_of(obj: Json) -> int:
    return int(obj["metadata"]["resourceVersion"])


def uid_of(obj: Json) -> str:
    return str(obj["metadata"]["uid"])


def name_of(obj: Json) -> str:
    return str(obj["metadata"]["name"])


def annotations_of(obj: Json) -> dict[str, str]:
    return obj["metadata"].get("annotations") or {}


def labels_of(obj: Json) -> dict[str, str]:
    return obj["metadata"].get("labels") or {}


class Objects:
    """A sink for a Reflector. It calls a listener once for each change, even across a relist."""

    def __init__(self, listener: Callable[[Change, Json], None] | None = None) -> None:
        self._by_name: dict[tuple[str | None, str], Json] = {}
        self._listener = listener or (lambda _change, _obj: None)

    def __iter__(self) -> Iterator[Json]:
        return iter(self._by_name.values())

    def get(self, name: str, namespace: str | None = None) -> Json | None:
        return self._by_name.get((namespace, name))

    def put(self, obj: Json) -> None:
        if known := self._by_name.get(_key(obj)):
            if version_of(known) == version_of(obj):
                return
            if uid_of(known) != uid_of(obj):
                self.drop(known)
        self._by_name[_key(obj)] = obj
        self._listener("put", obj)

    def drop(self, obj: Json) -> None:
        self._by_name.pop(_key(obj), None)
        self._listener("drop", obj)

    async def keep_only(self, uids: set[str]) -> None:
        for obj in [obj for obj in self if uid_of(obj) not in uids]:
            self.drop(obj)


def _key(obj: Json) -> tuple[str | None, str]:
    return obj["metadata"].get("namespace"), name_of(obj)
