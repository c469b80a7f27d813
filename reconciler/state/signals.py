"""How a change is made known to whoever cares, without the changer knowing who that is."""

from collections.abc import Callable, Hashable, Iterable, Iterator
from typing import Generic, ParamSpec, TypeVar

P = ParamSpec("P")
K = TypeVar("K", bound=Hashable)
V = TypeVar("V")


class Signal(Generic[P]):
    """A list of handlers, which run at once when it is emitted.

    A handler only updates its own state and enqueues its own keys.
    """

    __slots__ = ("_handlers", "on_fault")

    def __init__(self) -> None:
        self._handlers: list[Callable[P, object]] = []
        # If set, it gets a handler's exception, and the emitter and the other handlers go on.
        self.on_fault: Callable[[Exception], None] | None = None

    def subscribe(self, handler: Callable[P, object]) -> None:
        self._handlers.append(handler)

    def emit(self, *args: P.args, **kwargs: P.kwargs) -> None:
        for handler in self._handlers:
            try:
                handler(*args, **kwargs)
            except Exception as fault:
                if self.on_fault is None:
                    raise
                self.on_fault(fault)


class Table(Generic[K, V]):
    """What one controller has decided, as the others may read it. It iterates over its values."""

    def __init__(self) -> None:
        self.changed: Signal[[K, V | None, V | None]] = Signal()  # the key, before and after
        self._rows: dict[K, V] = {}
        self.get: Callable[[K], V | None] = self._rows.get
        self.keys: Callable[[], Iterable[K]] = self._rows.keys

    def __len__(self) -> int:
        return len(self._rows)

    def __iter__(self) -> Iterator[V]:
        return iter(self._rows.values())
