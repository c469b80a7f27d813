"""Applications, and what the history has shown of each gang's attempts."""

from collections import Counter, defaultdict
from dataclasses import dataclass, field
from typing import NamedTuple

from tests.support.invariants.marks import marked_gang
from tests.support.invariants.pods import YUNIKORN


class Declaration(NamedTuple):
    groups: dict
    timeout: int


@dataclass
class Attempt:
    number: int
    record: dict = field(default_factory=dict)  # the copy with the highest revision
    begun: int | None = None  # the event at which it first held room
    began_undeclared: bool = False  # so nothing was granted to it as a gang
    started: int | None = None  # and at which a pod other than a placeholder was first bound
    used: Counter = field(default_factory=Counter)  # members bound, by group
    secured_on: set = field(default_factory=set)  # each (group, node) of a placeholder or hold

    def held(self, group):
        return sum((self.record.get("holds") or {}).get(group, {}).values())


class App:
    """It lasts while it has a pod. Later pods with its id are another."""

    def __init__(self, key, event):
        self.key, self.created = key, event
        self.name = f"{key[0]}/{key[2] if self.is_recorded else key[1]}"
        self.pods = {}  # all that it has had
        self.present = 0
        self.live = {}  # other than placeholders, as are the next two
        self.running = {}
        self.pending = defaultdict(dict)  # by group
        self.placeholders = defaultdict(dict)  # live ones, by group
        self.declarations = {}  # one for each text; they may disagree
        self.attempts = {}
        self._declaring = set()  # UIDs of the pods that are present, and came with one
        self._witnesses = {}  # pods that are present, and are bound or carry a record
        self.last_came_or_left = event  # of pods other than placeholders

    @property
    def attempt(self):
        return self.attempt_number(max(self.attempts, default=1))

    @property
    def groups(self):
        """The declaration, or nothing if it is in dispute."""
        return next(iter(self.declarations.values())).groups if len(self.declarations) == 1 else {}

    @property
    def is_recorded(self):
        """Whether it is a gang from an operator."""
        return self.key[1] == "(marked)"

    def has_member(self, pod):
        return self.is_recorded or bool(pod.group)

    def attempt_number(self, number):
        if number not in self.attempts:
            self.attempts[number] = Attempt(number)
        return self.attempts[number]

    def attempt_of(self, pod):
        record = pod.record
        return self.attempt_number(record["number"]) if record else self.attempt

    def deadline(self, attempt, choose):
        """When its time is up. `choose` picks among timeouts that disagree."""
        clock = attempt.record.get("clock")
        if clock is None or not self.declarations:
            return None
        return clock + choose(each.timeout for each in self.declarations.values())

    def note(self, pod, event):
        self.pods[pod.uid] = pod
        self.present += (pod.created == event) - pod.gone
        if pod.created == event and pod.groups:
            declared = Declaration(pod.groups, pod.timeout)
            self.declarations.setdefault((repr(pod.groups), pod.timeout), declared)
            self._declaring.add(pod.uid)
        self._forget_what_no_pod_says(pod)
        if pod.is_placeholder:
            _keep(self.placeholders[pod.group], pod, pod.live)
        else:
            _keep(self.live, pod, pod.live)
            _keep(self.running, pod, pod.live and pod.node)
            _keep(self.pending[pod.group], pod, pod.pending)
            if event in (pod.created, pod.left):
                self.last_came_or_left = event
        attempt, record = self.attempt_of(pod), pod.record
        is_news = record and record is not attempt.record
        if is_news and record["revision"] >= attempt.record.get("revision", 0):
            attempt.record = record
            for group, nodes in (record["holds"] or {}).items():
                attempt.secured_on.update((group, node) for node in nodes)
        if pod.is_placeholder and pod.node:
            attempt.secured_on.add((pod.group, pod.node))
        if attempt.begun is None and (pod.node or attempt.record.get("holds")):
            attempt.begun, attempt.began_undeclared = event, not self.declarations
        if pod.bound == event and not pod.is_placeholder:
            attempt.used[pod.group] += 1
            if attempt.started is None:
                attempt.started = event

    def _forget_what_no_pod_says(self, pod):
        """The cluster is the only memory that a scheduler is sure to have."""
        if pod.gone:
            self._declaring.discard(pod.uid)
        if not self._declaring:
            self.declarations.clear()
        if pod.record and not self._witnesses and pod.record["number"] in self.attempts:
            known = self.attempts[pod.record["number"]]
            if sum(pod.record["used"].values()) < known.used.total() or known is not self.attempt:
                self.attempts.clear()
        _keep(self._witnesses, pod, (pod.record or pod.node) and not pod.gone)


def _keep(pods, pod, belongs):
    if belongs:
        pods[pod.uid] = pod
    else:
        pods.pop(pod.uid, None)


class Apps:
    def __init__(self):
        self._by_key = {}

    def note(self, pod, event):
        if pod.app is None:
            key = self._apart_from_colleagues(self._key(pod), pod)
            if key not in self._by_key:
                self._by_key[key] = App(key, event)
            pod.app = self._by_key[key]
        pod.app.note(pod, event)
        if not pod.app.present:
            del self._by_key[pod.app.key]

    def _apart_from_colleagues(self, key, pod):
        """A person's pods join no application that another user began."""
        user, first = pod.user[0], self._by_key.get(key)
        if (*key, user) in self._by_key:
            return *key, user
        if not (first and key[1]) or user == "nobody" or user.startswith("system:"):
            return key
        return key if next(iter(first.pods.values())).user[0] == user else (*key, user)

    def _key(self, pod):
        namespace = pod.namespace
        given = pod.asks("app-id", "applicationId", "spark-app-selector") or ""
        declared = pod.annotations.get(YUNIKORN + "task-groups", "").strip()
        if not (pod.group or declared) and (gang := marked_gang(pod)):
            return namespace, "(marked)", gang
        if pod.is_placeholder and not declared and "." in given:
            return namespace, "(marked)", given.rpartition(".")[0]
        if pod.is_placeholder and (namespace, given) not in self._by_key:
            # Its gang may have no id but the one that the scheduler made up.
            for key in (namespace, "(no id)", given[-36:]), (namespace, "(no id)", declared):
                if key in self._by_key:
                    return key
        unique = given.endswith("-uniqueautogen")
        if given and not unique and given != f"yunikorn-{namespace}-autogen"[:63]:
            return namespace, given
        if pod.group or declared:
            owners = (o["uid"] for o in pod.meta.get("ownerReferences", ()) if o.get("controller"))
            return namespace, "(no id)", next(owners, declared)
        return (namespace, given, pod.uid) if unique else (namespace, "")
