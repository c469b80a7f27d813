"""An admission request, and our answer to it."""

from dataclasses import dataclass, field
from typing import Annotated, Literal, NamedTuple

from pydantic import AfterValidator, BaseModel, ConfigDict, Field, StrictInt
from pydantic.alias_generators import to_camel

from reconciler.model.json import Json


class Caller(BaseModel):
    username: str = ""
    groups: list[str] = []

    @property
    def is_kubelet(self) -> bool:
        return "system:nodes" in self.groups


class KindName(BaseModel):
    group: str = ""
    kind: str


class _Metadata(BaseModel):
    name: str | None = None
    uid: str | None = None
    ownerReferences: list[Json] | None = None
    labels: dict[str, str] | None = None
    annotations: dict[str, str] | None = None


class _Status(BaseModel):
    phase: str | None = None


class _Spec(BaseModel):
    schedulerName: str | None = None
    nodeName: str | None = None
    priorityClassName: str | None = None
    activeDeadlineSeconds: StrictInt | None = None
    template: "_Reviewed | None" = None
    jobTemplate: "_Reviewed | None" = None


class _Reviewed(BaseModel):
    """The type of each field that a webhook reads, in any kind. Each may be absent or null."""

    metadata: _Metadata | None = None
    spec: _Spec | None = None
    status: _Status | None = None
    data: dict[str, str | None] | None = None
    binaryData: dict[str, str | None] | None = None


def _well_typed(obj: Json) -> Json:
    _Reviewed.model_validate(obj)
    return obj


class AdmissionRequest(BaseModel):
    """The `request` of an AdmissionReview."""

    model_config = ConfigDict(alias_generator=to_camel)

    uid: str
    kind: KindName
    operation: Literal["CREATE", "UPDATE", "DELETE", "CONNECT"]
    namespace: str = Field("", pattern="^[-a-z0-9]{0,63}$")
    sub_resource: str = ""
    dry_run: bool = False
    caller: Caller = Field(alias="userInfo")
    object: Annotated[Json, AfterValidator(_well_typed)] | None = None
    old_object: Annotated[Json, AfterValidator(_well_typed)] | None = None


class Denied(Exception):
    """An admission request is denied. kubectl shows the text."""


class Edit(NamedTuple):
    """Sets one field, whether or not it exists."""

    path: tuple[str, ...]
    value: object


@dataclass(slots=True)
class Admitted:
    edits: list[Edit] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
