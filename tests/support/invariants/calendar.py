"""The windows that the scheduler's ConfigMap sets."""

import math
from collections import Counter
from typing import NamedTuple

import yaml

from tests.support.invariants.amounts import amounts
from tests.support.invariants.config import lineage
from tests.support.invariants.pods import seconds


class Window(NamedTuple):
    name: str
    start: float
    duration: float
    every: float
    lead: float
    labels: dict
    amounts: Counter
    queues: frozenset

    def next_start(self, now):
        """Of the opening that has not ended by then."""
        start = self.start
        if self.every and now >= start + self.duration:
            start += self.every * (1 + (now - start - self.duration) // self.every)
        return start if now < start + self.duration else math.inf

    def is_for(self, queue):
        return not self.queues.isdisjoint(lineage(queue or "root"))


def read_windows(text):
    """None if it cannot be read, so that the last good one holds."""
    try:
        return [
            Window(
                each["name"],
                yaml.safe_load(str(each["start"])).timestamp(),
                seconds(each["duration"]),
                seconds(each.get("every", "")),
                seconds(each.get("lead", "24h")) or 0,
                each.get("nodes", {}),
                amounts(each.get("resources", {})),
                frozenset(each.get("queues", ())),
            )
            for each in (yaml.safe_load(text) or {}).get("windows", ())
        ]
    except (yaml.YAMLError, KeyError, AttributeError, TypeError, ValueError):
        return None
