"""What is wrong with a calendar that can be read: ended windows, and bookings that collide."""

from collections.abc import Container, Iterator, Sequence
from itertools import islice

from reconciler.model.config.calendar import KEY, Calendar, Opening, Window
from reconciler.model.config.findings import Finding
from reconciler.model.meta import format_time
from reconciler.model.node import Node
from reconciler.model.quantity import show_amount

_OPENINGS_CHECKED = 60  # of each window that repeats
_MOST_FINDINGS = 20


def ended(calendar: Calendar, now: float, known: Container[Window] = ()) -> list[Finding]:
    """Return a finding for each window that has ended, unless it is among those known before."""
    return [
        _about(each, f"it has already ended, at {format_time(each.start + each.duration)}")
        for each in calendar
        if each.has_ended(now) and each not in known
    ]


def collisions(calendar: Calendar, now: float, nodes: Sequence[Node] | None) -> list[Finding]:
    """Return the bookings that cannot be met beside earlier ones: without nodes, the sure ones."""
    return list(islice(_Collisions(nodes).among(calendar, now), _MOST_FINDINGS))


def shortfalls(calendar: Calendar, now: float, nodes: Sequence[Node]) -> list[Finding]:
    """Return the windows for which the cluster now lacks the nodes. It may yet grow."""
    found, sizes = [], _Collisions(nodes)
    for window in calendar if nodes else ():
        if window.has_ended(now):
            continue
        if not sizes.nodes_of(window):
            found.append(_about(window, "no node has its labels"))
        elif lack := sizes.lack([window]):
            found.append(_about(window, f"it books {lack}"))
    return found[:_MOST_FINDINGS]


class _Collisions:
    def __init__(self, nodes: Sequence[Node] | None) -> None:
        self._nodes = nodes or None
        self._selected: dict[tuple[tuple[str, str], ...], dict[str, Node]] = {}

    def among(self, calendar: Calendar, now: float) -> Iterator[Finding]:
        bookings = (window for window in calendar if window.queues)
        openings = [each for w in bookings for each in islice(w.openings(now), _OPENINGS_CHECKED)]
        still_open, judged = list[Opening](), set[tuple[str, ...]]()
        for opening in sorted(openings, key=lambda each: (each.start, each.window.line)):
            window, still_open = opening.window, [e for e in still_open if e.end > opening.start]
            rivals = [each.window for each in still_open if self._share(each.window, window)]
            still_open.append(opening)
            names = tuple(sorted(each.name for each in (window, *rivals)))
            if not rivals or names in judged:
                continue
            judged.add(names)
            if cause := self._cause(window, rivals):
                others = ", ".join(f"{each.name} (line {each.line})" for each in rivals[:5])
                when = format_time(opening.start)
                yield _about(window, f"it cannot be met beside {others} at {when}: {cause}")

    def nodes_of(self, window: Window) -> dict[str, Node]:
        if window.nodes not in self._selected:
            wanted = dict(window.nodes).items()
            matching = (node for node in self._nodes or () if wanted <= node.labels.items())
            self._selected[window.nodes] = {node.name: node for node in matching}
        return self._selected[window.nodes]

    def lack(self, windows: Sequence[Window]) -> str | None:
        """Return what they book together, if that is more than their nodes have."""
        nodes = {name: node for each in windows for name, node in self.nodes_of(each).items()}
        for name in {name for each in windows for name in each.resources}:
            booked = sum(self._amount(each, name) for each in windows)
            if booked > (size := sum(node.allocatable.get(name, 0) for node in nodes.values())):
                amounts = show_amount(name, booked), show_amount(name, size)
                return f"{amounts[0]} of {name}, and the nodes have {amounts[1]}"
        return None

    def _amount(self, window: Window, name: str) -> int:
        if window.resources:
            return window.resources.get(name, 0)
        return sum(node.allocatable.get(name, 0) for node in self.nodes_of(window).values())

    def _share(self, one: Window, other: Window) -> bool:
        if set(one.nodes) <= set(other.nodes) or set(other.nodes) <= set(one.nodes):
            return True
        return not self.nodes_of(one).keys().isdisjoint(self.nodes_of(other))

    def _cause(self, window: Window, rivals: Sequence[Window]) -> str | None:
        for each in rivals:
            for whole, part in ((window, each), (each, window)):
                covers = set(whole.nodes) <= set(part.nodes) or not part.resources
                if not whole.resources and covers and set(whole.queues) != set(part.queues):
                    return f"{whole.name} books the whole of nodes that {part.name} needs"
        lack = self._nodes and self.lack([window, *rivals])
        return f"together they book {lack}" if lack else None


def _about(window: Window, message: str) -> Finding:
    return Finding(window.line, window.name, message, KEY)
