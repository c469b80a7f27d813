"""Asking the API server whose a token is, and what that user may see. Answers are kept briefly."""

import asyncio
import base64
from collections.abc import Iterator

import msgspec
from async_lru import alru_cache

from reconciler.kube.api import Api
from reconciler.kube.errors import Refused
from reconciler.kube.kinds import Kind
from reconciler.model.json import Json
from reconciler.model.meta import parse_time
from reconciler.web.sign_in import (
    AUDIENCE,
    SHORTEST_SECONDS,
    Identity,
    request_token,
    sign_in_name,
)
from reconciler.web.site import Site

VERDICT_SECONDS = 30
_MOST_CALLERS = 512
_REVIEWS_AT_ONCE = 4  # for one caller, so that the others' reviews do not queue behind all of them
_POLICY_LAG_SECONDS = 3  # an API server loads new admission policies once a second
TOKEN_REVIEWS = Kind("authentication.k8s.io/v1", "TokenReview", "tokenreviews")
ACCESS_REVIEWS = Kind("authorization.k8s.io/v1", "SubjectAccessReview", "subjectaccessreviews")
_ADMISSION = "admissionregistration.k8s.io/v1"
_POLICY_KINDS = (
    Kind(_ADMISSION, "ValidatingAdmissionPolicy", "validatingadmissionpolicies"),
    Kind(_ADMISSION, "ValidatingAdmissionPolicyBinding", "validatingadmissionpolicybindings"),
)


class NotBelieved(Exception):
    """A token is not accepted. The text says why."""


class _Payload(msgspec.Struct):
    aud: list[str] = []
    iat: float = 0


class Reviews:
    """Reviews tokens and rights. Each method raises ApiError if the API server cannot be asked."""

    def __init__(self, api: Api, site: Site) -> None:
        self._api, self._site = api, site
        self._name = sign_in_name(site.settings.scheduler_name)
        briefly = alru_cache(maxsize=_MOST_CALLERS, ttl=VERDICT_SECONDS)
        self._token_status = briefly(self._review_token)
        self._guarded_since = briefly(self._check_policy)
        self.may_get = briefly(self._may_get)
        self.namespaces_of = briefly(self._namespaces_of)

    async def identify(self, token: str) -> Identity:
        """Return the user that a token stands for. Raises NotBelieved."""
        status = await self._token_status(token)
        if not status.get("authenticated"):
            raise NotBelieved("The API server does not accept this token, or it has expired")
        account = f"system:serviceaccount:{self._site.settings.namespace}:{self._name}"
        if status["user"]["username"] != account:
            return Identity.from_user_info(status["user"])
        if _payload(token).iat < await self._guarded_since():
            raise NotBelieved(f"This token is as old as the policy {self._name}; get a new one")
        return Identity.from_audiences(status["audiences"])

    async def _review_token(self, token: str) -> Json:
        """Return the status of a TokenReview.

        A token for us is checked against its own audiences, and any other against the API server's.
        """
        audiences = _payload(token).aud
        spec = {"token": token, "audiences": audiences if AUDIENCE in audiences else None}
        status: Json = (await self._api.create(TOKEN_REVIEWS.path(), {"spec": spec}))["status"]
        return status

    async def _check_policy(self) -> float:
        """Return the time since which nobody could get a sign-in token in another's name.

        Helm makes the policy after the RoleBinding, and an API server can have policies turned
        off. So this goes by the policy's age, and by a forgery of its own being refused.
        """
        settings = self._site.settings
        try:
            parts = [await self._api.get(kind.path(name=self._name)) for kind in _POLICY_KINDS]
            forged = Identity("system:anonymous")
            await request_token(
                self._api, settings.namespace, settings.scheduler_name, forged, SHORTEST_SECONDS
            )
        except Refused as refusal:
            if f"ValidatingAdmissionPolicy '{self._name}'" in refusal.message:
                made = max(parse_time(each["metadata"]["creationTimestamp"]) for each in parts)
                return made + _POLICY_LAG_SECONDS
            if refusal.code not in (403, 404):
                raise
        raise NotBelieved(
            f"No sign-in token is accepted, as the ValidatingAdmissionPolicy {self._name} is not "
            "in force. Ask the cluster's operator"
        )

    async def _may_get(self, user: Identity, path: str) -> bool:
        return await self._allows(user, nonResourceAttributes={"verb": "get", "path": path})

    async def _namespaces_of(self, user: Identity) -> frozenset[str] | None:
        """Return the namespaces in which the user may list pods, or None for all."""
        if await self._may_list_pods(user, None):
            return None

        async def allowed_among(names: Iterator[str]) -> list[str]:
            return [name for name in names if await self._may_list_pods(user, name)]

        names = iter(list(self._site.cache.namespace_meta))
        found = await asyncio.gather(*(allowed_among(names) for _ in range(_REVIEWS_AT_ONCE)))
        return frozenset[str]().union(*found)

    async def _may_list_pods(self, user: Identity, namespace: str | None) -> bool:
        listing = {"verb": "list", "resource": "pods", "namespace": namespace}
        return await self._allows(user, resourceAttributes=listing)

    async def _allows(self, user: Identity, **attributes: Json) -> bool:
        spec = user.as_subject | attributes
        verdict = await self._api.create(ACCESS_REVIEWS.path(), {"spec": spec})
        return bool(verdict["status"]["allowed"])


def _payload(token: str) -> _Payload:
    """Return a JWT's audiences and age. They are true only once it has passed its review."""
    try:
        payload = base64.urlsafe_b64decode(f"{token.split('.')[1]}==")
        return msgspec.json.decode(payload, type=_Payload)
    except (IndexError, ValueError, RecursionError, msgspec.DecodeError):
        return _Payload()
