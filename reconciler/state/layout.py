"""What a gang's topology asks of its members, and of the slots of one ask."""

from collections.abc import Hashable, Iterator, Mapping, Sequence
from enum import Enum, auto
from typing import NamedTuple, TypeVar

T = TypeVar("T")

NO_MODEL = ""  # nodes with no model label count as one model, though as no domain


class Tie(Enum):
    """What binds members to one value of a node label."""

    DOMAIN = auto()
    SEGMENT = auto()
    MODEL = auto()


class TopologyConstraint(NamedTuple):
    """A rule that some of a gang's members must, or prefer to, share a domain or a model."""

    tie: Tie
    label: str | None  # None is the compact default, which goes by the levels
    required: bool
    groups: tuple[tuple[str, int], ...] | None  # with their sizes, in rank order. None is all pods.
    size: int = 0  # of a segment
    until: float | None = None  # after this it is only preferred
    may_grow: bool = False  # past the gang's minimum
    exclusive: bool = False  # the members of no other such rule may share its domain

    def among(self, by_group: Mapping[str, Sequence[T]]) -> Iterator[tuple[str, Sequence[T]]]:
        """Return the entries of the groups that the rule is about."""
        names = by_group if self.groups is None else dict(self.groups)
        return ((name, by_group[name]) for name in names if name in by_group)

    def part_of(self, group: str, index: int) -> Hashable:
        """Return a key that is equal for members that go together, or None if not concerned."""
        if self.groups is None:
            return (group, index // self.size) if self.size else 0
        first = 0
        for name, members in self.groups:
            if name == group:
                if not self.size:
                    return 0
                # Members past a group's minimum must not take the next group's ranks.
                beyond = index >= members and name != self.groups[-1][0]
                return (name, index // self.size) if beyond else (first + index) // self.size
            first += members
        return None


class Colocation(NamedTuple):
    """Slots that share a domain."""

    tie: Tie
    label: str
    slots: tuple[int, ...]
    domain: str | None = None  # if members that have a node have settled that
    absent: int = 0  # more members like its first, which will have to follow it
    until: float | None = None
    may_grow: bool = False  # an unknown number will follow, so it takes the freest domain
    exclusive: bool = False  # no other such colocation may share its domain


class Preference(NamedTuple):
    """Slots that are to be in as few domains as possible."""

    label: str | None
    slots: tuple[int, ...]
    near: tuple[str, ...] = ()  # nodes that the gang has already


class Layout(NamedTuple):
    """A gang's topology constraints, applied to the slots of one ask."""

    colocations: tuple[Colocation, ...] = ()
    hoped_for: tuple[Colocation, ...] = ()  # kept only if all of them can be
    preferences: tuple[Preference, ...] = ()
    by_rank: tuple[int, ...] = ()  # the slots

    @property
    def is_exclusive(self) -> bool:
        """Return whether the pods' own affinities demand its domains, so nothing else can fit."""
        return any(each.exclusive for each in self.colocations)

    @property
    def essentials(self) -> "Layout":
        """Return the layout with only what decides whether it fits."""
        return Layout(self.colocations)
