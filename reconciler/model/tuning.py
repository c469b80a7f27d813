"""The settings that decisions depend on."""

from functools import lru_cache
from typing import Annotated, Literal, Self

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field, WithJsonSchema

from reconciler.model.config.service import Service
from reconciler.model.config.values import up_to_a_year
from reconciler.model.meta import is_qualified_name
from reconciler.model.selectors import parse_selector_text

Seconds = Annotated[float, Field(ge=0, le=30 * 86400)]
PositiveSeconds = Annotated[float, Field(gt=0, le=30 * 86400)]
UnixId = Annotated[int, Field(ge=1, le=2**31 - 1)]
MAX_LEVELS = 16
"""Labels in `RECONCILER_TOPOLOGY_LEVELS`."""
_NAME = "[a-z0-9]([-a-z0-9.]*[a-z0-9])?"
_NAMES = rf"^ *({_NAME} *(, *{_NAME} *)*)?$"


@lru_cache(maxsize=16)
def _names(*lists: str) -> frozenset[str]:
    return frozenset(" ".join(lists).replace(",", " ").split())


def _read_duration(value: object) -> object:
    """Return the seconds of a text such as `7d` or `36h`. A plain number is seconds already."""
    return up_to_a_year(value) if isinstance(value, str) and not value.isdecimal() else value


Duration = Annotated[
    float,
    Field(ge=1, le=365 * 86400),
    BeforeValidator(_read_duration),
    WithJsonSchema({"type": "string"}),
]


def _check_selector(text: str) -> str:
    parse_selector_text(text)
    return text


def _check_label(text: str) -> str:
    if not is_qualified_name(text.strip()):
        raise ValueError(f"{text.strip()!r} is not the key of a label")
    return text.strip()


def _check_levels(text: str) -> str:
    labels = [_check_label(each) for each in text.replace(",", " ").split()]
    if len(set(labels)) < len(labels) or len(labels) > MAX_LEVELS:
        raise ValueError(f"list up to {MAX_LEVELS} labels, each once")
    return ",".join(labels)


class Tuning(BaseModel):
    model_config = ConfigDict(frozen=True)

    scheduler_name: str = Field("yunikorn", pattern=r"^[a-z0-9]([-a-z0-9]{0,38}[a-z0-9])?$")
    """The `schedulerName` that it serves. It is also the name of its Lease, and begins the names of
    the ConfigMaps that it writes."""
    other_scheduler_names: str = Field("", pattern=_NAMES)
    """More names to serve, separated by commas, such as `volcano`. No other scheduler may serve
    them."""
    node_selector: Annotated[str, AfterValidator(_check_selector)] = ""
    """A label selector, such as `pool=gpu`, for the nodes that this instance uses. By default it
    uses all. The selectors of two instances must not overlap, and nothing checks that."""
    node_scoring: Literal["spread", "pack"] = "spread"
    """`spread` takes the least loaded node, and `pack` the most loaded. The partition's
    `nodesortpolicy` also sets this. While neither is set, pods with accelerators are packed, so
    that whole nodes stay free for large pods.

    A node's load is the mean share in use of its CPU, memory and accelerators, or of the resources
    in `resourceweights`. A pod's own preferences count for more than load. A pod that asks for no
    accelerator prefers nodes that have none.

    Unless `resourceweights` is set, a pod also avoids:

    - leaving accelerators with too little CPU or memory beside them;
    - a node that has just enough accelerators for a larger pod that is waiting;
    - the nodes that waiting pods select, such as those of one GPU model. This counts for more, the
      greater the share of those nodes' accelerators that the waiting pods request.
    """
    accelerators: str = ""
    """More resources that count as accelerators, separated by commas, such as `example.com/fpga-*`.
    Those of NVIDIA, AMD, Intel, Google, AWS and Huawei, and any `*/gpu`, need no setting."""
    model_label: Annotated[str, AfterValidator(_check_label)] = "nvidia.com/gpu.product"
    """The node label that says which model a node's accelerators are. `RESOURCE@MODEL` in the queue
    config refers to its values."""
    topology_levels: Annotated[str, AfterValidator(_check_levels)] = ""
    """The node labels of the network's levels, widest first, separated by commas. By default they
    are the well-known labels of the clouds and of NVIDIA. `none` turns compact placement off."""
    unique_app_ids: bool = False
    """Make each pod with no application id an application of its own. The ConfigMap key
    `admissionController.filtering.generateUniqueAppId` also sets this."""
    namespace: str = ""  # the scheduler's own
    trusted_namespaces: str = Field("kube-system", pattern=_NAMES)
    """The namespaces, separated by commas, in which DaemonSet pods, static pods, nominations and
    `nodeName` have their privileges. The scheduler's own namespace is always trusted."""

    disable_gangs: bool = False
    """Ignore everything that declares a gang. The ConfigMap key `service.disableGangScheduling`
    also sets this."""
    invalid_gangs: Literal["reject", "warn"] = "reject"
    """What happens to a pod with a faulty gang annotation. With `warn` it only gets an event, and
    the faulty groups are ignored, as in YuniKorn. That is meant for a migration."""
    max_gang_members: int = Field(20_000, ge=1)
    """A gang with more members is rejected."""
    max_unbound_placeholders: int = Field(20_000, ge=0)
    """The most placeholders that are made only for autoscalers to see. Past that, a gang asks for
    nodes only for the members that exist."""
    gang_gather_seconds: Seconds = 0.5
    """How long no new member must have come before placeholders are made for the missing ones."""
    gang_job_gather_seconds: Seconds = 10
    """The same wait as `RECONCILER_GANG_GATHER_SECONDS`, while the gang's Job can still create the
    missing members."""
    gang_backoff_seconds: Seconds = 2
    """The pause after a Hard timeout. It doubles with each timeout in a row, up to 5 minutes."""
    gang_replacement_grace_seconds: Seconds = 30
    """How long a lost member's quota is kept for its replacement. A change of leader ends that."""

    placeholder_linger_seconds: Seconds = 15
    """How long placeholders outlive their gang's last pod."""
    placeholder_stuck_seconds: PositiveSeconds = 5
    """How long a member waits for its placeholder to be deleted."""
    placeholder_image: str = Field("registry.k8s.io/pause:3.10", pattern=r"^\S+$")
    """The image of placeholder pods. It must run as a numeric user that is not root. The ConfigMap
    key `service.placeholderImage` also sets this."""
    placeholder_run_as_user: UnixId | None = None
    """The `runAsUser` of placeholder pods. By default it is the image's. The ConfigMap key
    `service.placeholderRunAsUser` also sets this."""
    placeholder_run_as_group: UnixId | None = None
    """The `runAsGroup` of placeholder pods. By default it is the image's. The ConfigMap key
    `service.placeholderRunAsGroup` also sets this."""
    placeholder_fs_group: UnixId | None = None
    """The `fsGroup` of placeholder pods. The ConfigMap key `service.placeholderFsGroup` also sets
    this."""

    reservation_delay_seconds: Seconds = 2
    """How long a pod or gang waits before it may reserve capacity."""
    reservation_timeout_seconds: PositiveSeconds = 300
    """How long a reservation may go without progress, while it waits for pods that have no time
    limit and no estimate."""
    reservation_max_share: float = Field(0.25, ge=0, le=1)
    """The share of any resource that may be reserved. The first work in line for its nodes may
    reserve more. A reservation that rests on estimates counts half, unless more of it is idle."""
    reservation_horizon: Duration = Field("7d", validate_default=True)
    """No capacity is reserved for a start that is further away than this duration, from `1s` to
    `365d`."""
    node_warmup_seconds: Seconds = 120
    """How long a new node is kept for a gang while its GPUs register."""

    autoscaler: Literal["auto", "cluster-autoscaler", "karpenter", "none"] = "auto"
    """Which autoscaler the cluster has. `auto` looks for one."""
    scale_up_timeout: Duration = Field("20m", validate_default=True)
    """How long a request for nodes may go without progress, as a duration from `1s` to `365d`."""

    preemption_retry_seconds: PositiveSeconds = 5
    """The shortest pause between two searches for victims. A search that has failed is repeated
    only after a change."""

    volume_bind_timeout_seconds: PositiveSeconds = 120
    """How long a pod keeps its node while a volume is provisioned, or while the write that
    allocates a device fails. The ConfigMap key `service.volumeBindTimeout` also sets this."""
    require_csi_node: bool = True
    """Keep a volume of a known CSI driver off the nodes whose CSINode does not list that driver."""

    @property
    def scheduler_names(self) -> frozenset[str]:
        """Return all the scheduler names that it serves."""
        return _names(self.scheduler_name, self.other_scheduler_names)

    def trusts(self, namespace: str) -> bool:
        """Return whether the operator vouches for all who can create pods in the namespace."""
        return namespace in _names(self.namespace, self.trusted_namespaces)

    def packs(self, *, accelerators: bool) -> bool:
        """Return whether such pods are packed, as those with accelerators are by default.

        Spread over nodes, small pods would leave no node whole for a large one.
        """
        return self.node_scoring == "pack" or (
            accelerators and "node_scoring" not in self.model_fields_set
        )

    def with_service(self, service: Service, binpacking: bool | None) -> Self:
        """Take from the ConfigMap what the environment left unsaid."""
        from_config = {
            "node_scoring": None if binpacking is None else "pack" if binpacking else "spread",
            "unique_app_ids": service.generate_unique_app_id,
            "disable_gangs": service.disable_gang_scheduling,
            "placeholder_image": service.placeholder_image,
            "placeholder_run_as_user": service.placeholder_run_as_user,
            "placeholder_run_as_group": service.placeholder_run_as_group,
            "placeholder_fs_group": service.placeholder_fs_group,
            "volume_bind_timeout_seconds": service.volume_bind_timeout,
        }
        return self.model_copy(
            update={
                name: value
                for name, value in from_config.items()
                if value is not None and name not in self.model_fields_set
            }
        )
