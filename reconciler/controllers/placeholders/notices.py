"""Events about a gang's progress. Policy runs many times over, and says each thing once."""

from reconciler.controllers.placeholders.gang import Gang
from reconciler.model.pod import Pod
from reconciler.state.leader import LeaderState
from reconciler.state.reports import Notice


def say(
    state: LeaderState,
    gang: Gang,
    pod: Pod | None,
    action: str,
    note: str,
    now: float,
    *,
    warning: bool,
) -> None:
    """Once for each pod and text."""
    if pod is not None and (key := (action, note)) not in gang.told.get(pod.uid, ()):
        if len(gang.told) > 2 * len(gang.app.pods):
            gang.told = {uid: said for uid, said in gang.told.items() if uid in gang.app.pods}
        gang.told.setdefault(pod.uid, set()).add(key)
        state.reports.notify(Notice(pod, "GangScheduling", action, note, warning), now)


def announce(
    state: LeaderState,
    gang: Gang,
    pod: Pod | None,
    action: str,
    note: str,
    now: float,
    *,
    warning: bool = False,
) -> None:
    """Once for each attempt, whatever the figures in the text."""
    if pod is not None and action not in gang.said:
        gang.said.add(action)
        state.reports.notify(Notice(pod, "GangScheduling", action, note, warning), now)
