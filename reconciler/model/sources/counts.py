"""Pod groups that need no object, since each pod carries the count.

- Kueue's: `kueue.x-k8s.io/pod-group-name`, with `kueue.x-k8s.io/pod-group-total-count`.
- Koordinator's: `gang.scheduling.koordinator.sh/name`, with `min-available` under the same prefix,
  or else with coscheduling's group of that name. Its `groups` gets a warning, and its
  `waiting-time` and `mode` have no effect.
- Older coscheduling's: `pod-group.scheduling.sigs.k8s.io/name`, with `min-available` under the same
  prefix.
"""

from reconciler.model.sources import coscheduling
from reconciler.model.sources.base import Membership, PodMeta, counted

_KUEUE = "kueue.x-k8s.io/pod-group-"
_KOORDINATOR = "gang.scheduling.koordinator.sh/"
_OLDER = "pod-group.scheduling.sigs.k8s.io/"
_COUNT_KEYS = {
    _KUEUE + "name": _KUEUE + "total-count",
    _KOORDINATOR + "name": _KOORDINATOR + "min-available",
    _OLDER + "name": _OLDER + "min-available",
}
# Kueue admits such a group on its first pod. A StatefulSet makes the next only when that is ready.
FAST_ADMISSION = _KUEUE + "fast-admission"
KEYS = (*_COUNT_KEYS, *_COUNT_KEYS.values(), _KOORDINATOR + "groups", FAST_ADMISSION)


def membership_of(pod: PodMeta) -> Membership | None:
    for name_key, count_key in _COUNT_KEYS.items():
        if name := pod.says(name_key):
            count = pod.says(count_key)
            if count is None and name_key.startswith(_KOORDINATOR):
                return coscheduling.in_older_api(pod, name)
            membership = counted(Membership(f"{name}.group"), count_key, count)
            if pod.says(_KOORDINATOR + "groups"):
                note = f"{_KOORDINATOR}groups is ignored: each gang starts whole, but on its own"
                return membership._replace(warnings=(note,))
            return membership
    return None
