"""Trying inputs on one parser, and judging what it does with them.

An input fails if it raises anything but the parser's own error, takes 250 ms or 50 MiB, draws a
message of over 4,096 characters, or is read as a wrong value. What has been found is in
tests/pure/limits/test_parsers.py.
"""

import random
import re
import signal
import time
import traceback
from dataclasses import dataclass, field

from tests.fuzz.mutation import mutated
from tests.fuzz.targets import Target
from tests.support.costs import STEP_MIB, measured

LONGEST_MESSAGE = 4096
_HUNG_SECONDS = 5
_MOST_KEPT, _LONGEST_KEPT = 500, 4096
_PARTICULARS = re.compile(r"""'.*'|".*"|\d+""")


class Hung(BaseException):
    """Not an Exception, so that no parser can take it for bad input."""


def _interrupt(*_):
    raise Hung


def judge(target, text):
    """What the parser says of the text, and what is wrong with that, if anything."""
    signal.signal(signal.SIGPROF, _interrupt)
    signal.setitimer(signal.ITIMER_PROF, _HUNG_SECONDS)
    try:
        with measured() as cost:
            said = target.check(text)
        said.encode()  # it has to go into a log, an event or a reply
    except (Exception, Hung) as error:
        place = traceback.extract_tb(error.__traceback__)[-1]
        return "", f"{type(error).__name__} in {place.name}"
    finally:
        signal.setitimer(signal.ITIMER_PROF, 0)
    if cost.seconds > target.seconds:
        return said, "too slow"
    if cost.mib > STEP_MIB:
        return said, "too much memory"
    return said, "too long a message" if len(said) > LONGEST_MESSAGE else None


@dataclass
class Campaign:
    """An input that draws a new kind of answer is kept, and is changed further."""

    name: str
    target: Target
    seed: int
    inputs: int = 0
    cpu_seconds: float = 0
    wall_seconds: float = 0
    failures: dict[str, str] = field(default_factory=dict)  # the shortest input for each fault

    def __post_init__(self):
        self._rng = random.Random(f"{self.name} {self.seed}")
        self._corpus, self._answers = list(self.target.seeds), set()

    def try_one(self, before=lambda text: None):
        rng, target = self._rng, self.target
        cpu, wall = time.process_time(), time.monotonic()
        parent = rng.choice(rng.choice((self._corpus, target.seeds)))
        text = mutated(rng, parent, self._corpus, target.words, target.most)
        before(text)
        said, fault = judge(target, text)
        answer = _PARTICULARS.sub("", said[:200])[:60]
        if fault:
            self.failures[fault] = min(self.failures.get(fault, text), text, key=len)
        elif answer not in self._answers and len(text) <= _LONGEST_KEPT:
            self._answers.add(answer)
            self._corpus.append(text)
            if len(self._corpus) > _MOST_KEPT:
                del self._corpus[rng.randrange(_MOST_KEPT)]
        self.inputs += 1
        self.cpu_seconds += time.process_time() - cpu
        self.wall_seconds += time.monotonic() - wall

    def __str__(self):
        return (
            f"{self.name:16} {self.inputs:9} inputs {self.cpu_seconds:7.1f} s CPU "
            f"{self.wall_seconds:7.1f} s wall  {', '.join(self.failures) or 'no faults'}"
        )
