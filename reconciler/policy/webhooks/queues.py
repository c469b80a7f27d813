"""The queue that a pod would be placed in, were it created now."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass

from reconciler.model import keys
from reconciler.model.config.placement import Placed, Submission, Unplaced, place, queue_spec
from reconciler.model.config.tree import Partition, QueueSpec
from reconciler.model.config.user import NOBODY, User, UserInfoError, parse_user_info
from reconciler.model.resources import Resources
from reconciler.policy.webhooks.templates import PodTemplate


@dataclass(frozen=True, slots=True)
class Queues:
    """Places the pods of one namespace in queues."""

    partition: Partition
    namespace: str
    parent_queue: str | None
    of_application: Callable[[str], str | None]  # by id, if it has a pod already
    # Given a queue, a user and requests, it names a limit that those would exceed now.
    limit_in_the_way: Callable[[str, User, Resources], str | None] = lambda *_: None

    def of(self, template: PodTemplate) -> QueueSpec | None:
        """Return the pod's queue.

        An application's later pods follow its first, whichever queue they name.
        """
        placed = self._place(template)
        return queue_spec(self.partition, placed.path) if isinstance(placed, Placed) else None

    def warnings(self, template: PodTemplate) -> list[str]:
        """Return a warning if such a pod would get no queue, or another than it names."""
        placed = self._place(template)
        if isinstance(placed, Unplaced):
            return [f"no queue will take its pods: {placed.message}"]
        return [placed.warning] if placed.warning else []

    def shortage(self, template: PodTemplate, requests: Resources) -> str | None:
        """Return why the limits would not let such a pod start now, if they would not."""
        queue = self.of(template)
        return self.limit_in_the_way(queue.path, _user(template), requests) if queue else None

    def _place(self, template: PodTemplate) -> Placed | Unplaced:
        if template.app_id and (path := self.of_application(template.app_id)):
            return Placed(path)
        user = _user(template)
        asked = Submission(
            user.name, user.groups, template.queue, self.namespace, self.parent_queue
        )
        return place(self.partition, asked)


def _user(template: PodTemplate) -> User:
    with suppress(UserInfoError):
        return parse_user_info(template.annotations.get(keys.USER_INFO, ""))
    return NOBODY
