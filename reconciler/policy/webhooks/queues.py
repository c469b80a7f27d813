"""The queue that a pod would be placed in, were it created now."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass

from reconciler.model import keys
from reconciler.model.config.placement import Placed, Submission, place, queue_spec
from reconciler.model.config.tree import Partition, QueueSpec
from reconciler.model.config.user import NOBODY, UserInfoError, parse_user_info
from reconciler.policy.webhooks.templates import Template


@dataclass(frozen=True, slots=True)
class Queues:
    """Placement in one namespace."""

    partition: Partition
    namespace: str
    parent_queue: str | None
    of_application: Callable[[str], str | None]  # by id, if it has a pod already

    def of(self, template: Template) -> QueueSpec | None:
        """An application's later pods follow its first, whichever queue they name."""
        app_id = template.app_id
        path = (app_id and self.of_application(app_id)) or self._place(template)
        return queue_spec(self.partition, path) if path else None

    def _place(self, template: Template) -> str | None:
        user = NOBODY
        with suppress(UserInfoError):
            user = parse_user_info(template.annotations.get(keys.USER_INFO, ""))
        asked = Submission(
            user.name, user.groups, template.queue, self.namespace, self.parent_queue
        )
        placed = place(self.partition, asked)
        return placed.path if isinstance(placed, Placed) else None
