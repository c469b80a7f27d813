"""Asking the API server which of the permissions that we need we lack."""

import asyncio
from collections.abc import Sequence
from dataclasses import dataclass

from reconciler.kube.api import Api
from reconciler.kube.kinds import Kind

_REVIEWS = Kind("authorization.k8s.io/v1", "SelfSubjectAccessReview", "selfsubjectaccessreviews")


@dataclass(frozen=True)
class Permission:
    """A permission, in one namespace or in all."""

    verb: str
    kind: Kind
    subresource: str | None = None
    namespace: str | None = None

    def __str__(self) -> str:
        group = f".{self.kind.group}" if self.kind.group else ""
        subresource = f"/{self.subresource}" if self.subresource else ""
        place = f" in namespace {self.namespace}" if self.namespace else ""
        return f"{self.verb} {self.kind.plural}{group}{subresource}{place}"


async def missing_permissions(api: Api, needs: Sequence[Permission]) -> list[Permission]:
    """Return the needs that are not met, in order. Raises a plain ApiError, not a group."""
    answers = await asyncio.gather(*(_allowed(api, need) for need in needs))
    return [need for need, allowed in zip(needs, answers, strict=True) if not allowed]


async def _allowed(api: Api, need: Permission) -> bool:
    attributes = {
        "verb": need.verb,
        "group": need.kind.group,
        "resource": need.kind.plural,
        "subresource": need.subresource,
        "namespace": need.namespace,
    }
    review = await api.create(_REVIEWS.path(), {"spec": {"resourceAttributes": attributes}})
    return bool(review["status"]["allowed"])
