"""All that admission knows, beside the request."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass

from reconciler.model.tuning import Tuning
from reconciler.policy.webhooks.queues import Queues
from reconciler.policy.webhooks.routing import Routing
from reconciler.policy.webhooks.templates import PodTemplate


@dataclass(frozen=True, slots=True)
class Rules:
    tuning: Tuning
    routing: Routing
    own_user: str  # the scheduler's name at the API server
    preemptible_classes: Mapping[str, bool]
    queues: Queues | None = None  # None until there is a valid config
    serves_node: Callable[[str], bool] = lambda name: True

    def schedules(self, template: PodTemplate) -> bool:
        return template.scheduler in self.tuning.scheduler_names or self.routing.takes(template)
