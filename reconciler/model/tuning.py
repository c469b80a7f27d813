"""The settings that decisions depend on. docs/settings.md describes each."""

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
    other_scheduler_names: str = Field("", pattern=_NAMES)
    node_selector: Annotated[str, AfterValidator(_check_selector)] = ""
    node_scoring: Literal["spread", "pack"] = "spread"
    accelerators: str = ""
    model_label: Annotated[str, AfterValidator(_check_label)] = "nvidia.com/gpu.product"
    topology_levels: Annotated[str, AfterValidator(_check_levels)] = ""
    unique_app_ids: bool = False
    namespace: str = ""  # the scheduler's own
    trusted_namespaces: str = Field("kube-system", pattern=_NAMES)

    disable_gangs: bool = False
    invalid_gangs: Literal["reject", "warn"] = "reject"
    max_gang_members: int = Field(20_000, ge=1)
    max_unbound_placeholders: int = Field(20_000, ge=0)
    gang_gather_seconds: Seconds = 0.5
    gang_job_gather_seconds: Seconds = 10
    gang_backoff_seconds: Seconds = 2
    gang_replacement_grace_seconds: Seconds = 30

    placeholder_linger_seconds: Seconds = 15
    placeholder_stuck_seconds: PositiveSeconds = 5
    placeholder_image: str = Field("registry.k8s.io/pause:3.10", pattern=r"^\S+$")
    placeholder_run_as_user: UnixId | None = None
    placeholder_run_as_group: UnixId | None = None
    placeholder_fs_group: UnixId | None = None

    reservation_delay_seconds: Seconds = 2
    reservation_timeout_seconds: PositiveSeconds = 300
    reservation_max_share: float = Field(0.25, ge=0, le=1)
    reservation_horizon: Duration = Field("7d", validate_default=True)  # in seconds
    node_warmup_seconds: Seconds = 120

    autoscaler: Literal["auto", "cluster-autoscaler", "karpenter", "none"] = "auto"
    scale_up_timeout: Duration = Field("20m", validate_default=True)  # in seconds

    preemption_retry_seconds: PositiveSeconds = 5

    volume_bind_timeout_seconds: PositiveSeconds = 120
    require_csi_node: bool = True

    @property
    def scheduler_names(self) -> frozenset[str]:
        """All that it serves."""
        return _names(self.scheduler_name, self.other_scheduler_names)

    def trusts(self, namespace: str) -> bool:
        """Whether the operator vouches for all who can create pods in the namespace."""
        return namespace in _names(self.namespace, self.trusted_namespaces)

    def packs(self, *, accelerators: bool) -> bool:
        """Spread over nodes, small pods would leave no node whole for a large one."""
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
