"""The schema of the task-groups annotation. Field names match in any case, as in YuniKorn.

What YuniKorn makes placeholders for is valid, with a warning if it is odd.
"""

from decimal import Decimal
from difflib import get_close_matches
from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    StringConstraints,
    ValidationInfo,
    field_validator,
    model_validator,
)

from reconciler.model.meta import is_label_value, is_qualified_name
from reconciler.model.quantity import INT64_MAX, amount_from_millis, parse_millis

MAX_ODDITIES = 5
"""Warnings of one sort about one annotation. The search for a typo is slow."""


def near_miss(name: str, known: list[str]) -> str | None:
    """Return the known name that this one is probably a typo of."""
    by_lower = {each.lower(): each for each in known}
    close = get_close_matches(name[:100].lower(), by_lower, n=1, cutoff=0.8)
    return by_lower[close[0]] if close else None


def _label_key(text: str) -> str:
    if not is_qualified_name(text):
        raise ValueError(f"{text[:80]!r} is not a valid label key")
    return text


def _label_value(text: str) -> str:
    if not is_label_value(text):
        raise ValueError(f"{text[:80]!r} is not a valid label value")
    return text


LabelKey = Annotated[str, AfterValidator(_label_key)]
Text = Annotated[str, BeforeValidator(lambda given: "" if given is None else given)]
Labels = dict[LabelKey, Annotated[Text, AfterValidator(_label_value)]]
Weight = Annotated[int, Field(ge=1, le=100)]
Count = Annotated[int, Field(ge=1, le=2**31 - 1)]


class _GroupPart(BaseModel):
    model_config = ConfigDict(strict=True)
    when_absent: ClassVar[dict[str, Any]] = {}

    @model_validator(mode="before")
    @classmethod
    def _match_field_names(cls, given: Any, info: ValidationInfo) -> Any:
        """Match the fields in any case, and add oddities to the context.

        A typo is a fault only if its field is required.
        """
        if not isinstance(given, dict):
            raise ValueError("it must be a JSON object")
        oddities = [] if info.context is None else info.context
        fields = cls.model_fields
        known = {name.lower(): name for name in fields}
        matched, unknown = dict(cls.when_absent), list[str]()
        seen = set()
        for name, value in given.items():
            if (field := known.get(name.lower())) is None:
                unknown.append(name[:80])
                continue
            if field in seen:
                oddities.append(f"{field} is given twice, and the last is used")
            seen.add(field)
            if value is not None:
                matched[field] = value
        for name in unknown[: max(MAX_ODDITIES - len(oddities), 0)]:
            meant = near_miss(name, list(fields))
            hint = f"; did you mean {meant!r}?" if meant else ""
            oddities.append(f"unknown field {name!r} is ignored{hint}")
            if meant and meant not in matched and fields[meant].is_required():
                raise ValueError(f"unknown field {name!r}{hint}")
        return matched


class Expression(_GroupPart):
    key: LabelKey
    operator: Literal["In", "NotIn", "Exists", "DoesNotExist"]
    values: list[str] = []

    @model_validator(mode="after")
    def _values_suit_operator(self) -> Self:
        if bool(self.values) == (self.operator in ("Exists", "DoesNotExist")):
            raise ValueError(f"{self.operator} {'takes no' if self.values else 'needs'} values")
        return self


class NodeExpression(Expression):
    operator: Literal["In", "NotIn", "Exists", "DoesNotExist", "Gt", "Lt"]  # type: ignore[assignment]


class LabelSelector(_GroupPart):
    matchLabels: Labels = {}
    matchExpressions: list[Expression] = []


class NodeTerm(_GroupPart):
    matchExpressions: list[NodeExpression] = []
    matchFields: list[NodeExpression] = []


class NodeSelector(_GroupPart):
    nodeSelectorTerms: list[NodeTerm] = Field(min_length=1)


class PreferredNodeTerm(_GroupPart):
    weight: Weight
    preference: NodeTerm
    when_absent: ClassVar[dict[str, Any]] = {"preference": {}}


class NodeAffinity(_GroupPart):
    requiredDuringSchedulingIgnoredDuringExecution: NodeSelector | None = None
    preferredDuringSchedulingIgnoredDuringExecution: list[PreferredNodeTerm] = []


class PodTerm(_GroupPart):
    topologyKey: LabelKey
    labelSelector: LabelSelector | None = None
    namespaces: list[str] = []
    namespaceSelector: LabelSelector | None = None
    matchLabelKeys: list[LabelKey] = []
    mismatchLabelKeys: list[LabelKey] = []


class PreferredPodTerm(_GroupPart):
    weight: Weight
    podAffinityTerm: PodTerm


class PodAffinity(_GroupPart):
    requiredDuringSchedulingIgnoredDuringExecution: list[PodTerm] = []
    preferredDuringSchedulingIgnoredDuringExecution: list[PreferredPodTerm] = []


class Affinity(_GroupPart):
    nodeAffinity: NodeAffinity | None = None
    podAffinity: PodAffinity | None = None
    podAntiAffinity: PodAffinity | None = None


class TolerationSpec(_GroupPart):
    key: str = ""
    operator: Literal["", "Equal", "Exists", "Gt", "Lt"] = ""
    value: str = ""
    effect: Literal["", "NoSchedule", "PreferNoSchedule", "NoExecute"] = ""
    tolerationSeconds: Annotated[int, Field(ge=-INT64_MAX, le=INT64_MAX)] | None = None


class SpreadSpec(_GroupPart):
    maxSkew: Count
    topologyKey: str = Field(min_length=1)
    whenUnsatisfiable: Literal["DoNotSchedule", "ScheduleAnyway"]
    labelSelector: LabelSelector | None = None
    minDomains: Count | None = None
    nodeAffinityPolicy: Literal["Honor", "Ignore"] | None = None
    nodeTaintsPolicy: Literal["Honor", "Ignore"] | None = None
    matchLabelKeys: list[LabelKey] = []


def _amount(name: str, quantity: Any) -> int:
    extended = "/" in name
    if name == "pods":
        raise ValueError("pods must not be listed: each member takes one")
    if not is_qualified_name(name) or not (
        extended or name in ("cpu", "memory", "ephemeral-storage") or name.startswith("hugepages-")
    ):
        raise ValueError(f"{name[:80]!r} is not a resource such as cpu, memory or nvidia.com/gpu")
    if quantity is None:
        return 0
    if isinstance(quantity, bool) or not isinstance(quantity, str | int | Decimal):
        raise ValueError(f'{name} must be a quantity such as "2" or "4Gi"')
    try:
        millis = parse_millis(str(quantity))
    except ValueError as error:
        raise ValueError(f"{name}: {error}") from error
    if millis < 0:
        raise ValueError(f"{name} is {quantity!s:.80}, and must not be negative")
    if extended and millis % 1000:
        raise ValueError(f"{name} is {quantity!s:.80}, and must be a whole number")
    return amount_from_millis(name, millis)


class TaskGroupSpec(_GroupPart):
    name: Annotated[str, StringConstraints(strip_whitespace=True, min_length=1, max_length=253)]
    minMember: int = Field(ge=0, le=2**31 - 1)
    minResource: dict[str, Any]
    labels: Labels = {}
    annotations: dict[str, Text] = {}
    nodeSelector: Labels = {}
    tolerations: list[TolerationSpec] = []
    affinity: Affinity | None = None
    topologySpreadConstraints: list[SpreadSpec] = []

    @field_validator("minResource")
    @classmethod
    def _to_amounts(cls, quantities: dict[str, Any], info: ValidationInfo) -> dict[str, int]:
        memory = quantities.get("memory")
        if isinstance(memory, str) and memory.endswith("m") and info.context is not None:
            # Spark's 512m is 512Mi.
            info.context.append(
                f"memory {memory[:80]} counts thousandths of a byte; "
                f"did you mean {memory[:-1][:80]}Mi?"
            )
        if "cpu" in quantities and "vcore" in quantities:
            raise ValueError("cpu and vcore are the same resource: list one")
        named = {"cpu" if name == "vcore" else name: each for name, each in quantities.items()}
        return {name: amount for name, each in named.items() if (amount := _amount(name, each))}
