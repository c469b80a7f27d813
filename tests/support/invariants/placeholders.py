"""I4 and I6: placeholders are neither duplicated, nor churned, nor left behind."""

from tests.support.invariants.world import Check

_FINISHING_SECONDS = 30  # a secured gang may go on swapping for this long after its timeout


class Placeholders(Check):
    def __init__(self, world, linger):
        super().__init__(world)
        self._linger = linger
        self._surplus = {}  # by gang and group: since when, how many there are, how many are owed
        self._removed = {}  # by gang and group: the last bound placeholder that we deleted

    def pod_changed(self, pod):
        if pod.app is None or pod.group not in pod.app.groups:
            self._surplus = {slot: each for slot, each in self._surplus.items() if slot[0].groups}
            return
        yield from self._count(pod.app, pod.group)
        if not pod.is_placeholder:
            return
        slot, others = (pod.app, pod.group), self.world.deleted_by_others
        if pod.deleted == pod.left == self.time.now and pod.node:
            if others is not None and pod.uid not in others and not self._is_disrupted(pod):
                self._removed[slot] = pod
        elif pod.created == self.time.now and slot in self._removed:
            old = self._removed.pop(slot)
            if self._is_pointless(old, pod):
                yield (
                    f"I4: placeholder {old.name} was deleted from {old.node} while its slot was "
                    f"owed, and made again as {pod.name} for no cause"
                )

    def at_end(self):
        if self.world.paused:
            return
        for slot in self._surplus:
            yield from self._report_surplus(*slot)
        for pod in self.world.pods.values():
            if pod.ours and pod.is_placeholder and pod.live:
                yield from self._check_ended(pod)

    def _count(self, app, group):
        owed = max(app.groups[group].members - app.attempt.used[group], 0)
        count = len(app.placeholders[group])
        if count > owed and not self.world.paused:
            since = self._surplus.get((app, group), [self.time.now])[0]
            self._surplus[app, group] = since, count, owed
        elif (app, group) in self._surplus:
            if self.world.undisturbed_since(self.time.now):
                yield from self._report_surplus(app, group)
            del self._surplus[app, group]

    def _report_surplus(self, app, group):
        since, count, owed = self._surplus[app, group]
        if seconds := self.time.overdue(self.time.latest[since]):
            yield (
                f"I4: gang {app.name} had {count} placeholders for the {owed} slots that group "
                f"{group} owes, for {seconds} s"
            )

    @staticmethod
    def _is_disrupted(pod):
        return any(c["type"] == "DisruptionTarget" for c in pod.status.get("conditions", ()))

    def _is_pointless(self, old, new):
        app = old.app
        return (
            (old.requests, old.stands_for) == (new.requests, new.stands_for)
            and app.attempt_of(old) is app.attempt_of(new)
            and app.attempt_of(old).record.get("holds") is None  # a create may land after those
            and app.last_came_or_left < old.created
            and app.attempt_of(old).used[old.group] < app.groups[old.group].members
            and self.world.undisturbed_since(old.bound)
            and not any(
                each.next_start(left := self.time.latest[old.left]) <= left + old.grace
                for each in self.world.calendar.current or ()
            )
        )

    def _check_ended(self, pod):
        app, made = pod.app, self.time.latest[pod.created]
        attempt = app.attempt_of(pod)
        causes = {}
        if not app.live:
            causes["last pod"] = max(self.time.latest[app.last_came_or_left], made) + self._linger
        if attempt.record.get("outcome") and attempt.record.get("ended"):
            causes["timeout"] = max(attempt.record["ended"], made)
        elif attempt is app.attempt and (deadline := app.deadline(attempt, max)):
            causes["timeout"] = max(deadline + _FINISHING_SECONDS, made)
        for cause, due in causes.items():
            if seconds := self.time.overdue(due):
                yield (
                    f"I6: placeholder {pod.name} outlives the {cause} of gang {app.name}, and "
                    f"should have gone {seconds} s ago"
                )
