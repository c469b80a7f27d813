"""The reply of each of our routes, as types.

A reply that the daemon builds from a type has that type here. It builds the others as dicts, and
sends their long lists lazily. tests/pure/api/test_openapi.py holds real replies to these types,
with no field more and none less.
"""

from typing import Any

from manual.replies import cluster, jobs, waiting
from manual.source import Undescribed
from reconciler.model.history import HistoryReply
from reconciler.model.job_reply import ReplyModel


class ApiErrorReply(ReplyModel, rename=None):
    """The reply with any status from 400 on."""

    status_code: int
    message: str
    description: str
    """The same as `message`."""


_REPLIES: dict[str, list[Any]] = {
    "applications": [jobs.ApplicationPage],
    "applications/{namespace}/{id}": [jobs.ApplicationDetail],
    "calendar": [cluster.Calendar],
    "config": [cluster.ConfigStatus],
    "explain/{namespace}/{kind}/{name}": [waiting.JobExplanation, waiting.JobWithNoPod],
    "explain/{namespace}/{pod}": [waiting.Explanation],
    "history": [HistoryReply],
    "jobs": [jobs.JobList],
    "jobs/search": [jobs.JobPage],
    "jobs/{namespace}/{name}": [jobs.JobDetail],
    "jobs/{namespace}/{name}/extension": [jobs.ExtensionVerdict],
    "limits": [list[cluster.LimitedQueue]],
    "models": [cluster.Models],
    "moves": [waiting.MoveGains],
    "nodes": [cluster.NodeColumns],
    "nodes/{name}": [cluster.NodeDetail],
    "overview": [cluster.Overview],
    "pods/{namespace}/{pod}": [jobs.PodDetail],
    "queues": [cluster.QueueList],
    "queues/facts": [list[cluster.QueueFacts]],
    "room": [cluster.Capacity],
    "settings": [cluster.SchedulerSettings],
    "snapshot": [cluster.Snapshot],
    "timeline": [waiting.Timeline],
    "usage": [cluster.Usage],
}


def replies_of(path: str) -> list[Any]:
    """Return the forms that the route's reply can take."""
    if forms := _REPLIES.get(path.removeprefix("/ws/v1/reconciler/")):
        return forms
    raise Undescribed(f"{path} has no type for its reply: list one in manual/replies")
