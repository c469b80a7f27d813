"""An admission request, and our answer to it."""

from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from pydantic import BaseModel, ConfigDict, Field
from pydantic.alias_generators import to_camel

from reconciler.model.json import Json


class Caller(BaseModel):
    username: str = ""
    groups: list[str] = []


class KindName(BaseModel):
    group: str = ""
    kind: str


class Request(BaseModel):
    """The `request` of an AdmissionReview."""

    model_config = ConfigDict(alias_generator=to_camel)

    uid: str
    kind: KindName
    operation: Literal["CREATE", "UPDATE", "DELETE", "CONNECT"]
    namespace: str = ""
    sub_resource: str = ""
    caller: Caller = Field(alias="userInfo")
    object: Json | None = None
    old_object: Json | None = None


class Denied(Exception):
    """Its text is what kubectl shows."""


class Edit(NamedTuple):
    """Sets one field, whether or not it exists."""

    path: tuple[str, ...]
    value: object


@dataclass(slots=True)
class Admitted:
    edits: list[Edit] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
