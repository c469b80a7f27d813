"""Asking Kubernetes whose a bearer token is, and whether that user may read what we show."""

from collections.abc import Collection

import structlog
from aiohttp import web
from aiohttp.typedefs import Handler, Middleware
from async_lru import alru_cache

from reconciler.kube.access import Need
from reconciler.kube.api import Api
from reconciler.kube.errors import ApiError
from reconciler.kube.kinds import Kind
from reconciler.web.address import TOKEN_HEADER

log = structlog.get_logger()

VERDICT_SECONDS = 30
_TOKEN_REVIEWS = Kind("authentication.k8s.io/v1", "TokenReview", "tokenreviews")
_ACCESS_REVIEWS = Kind("authorization.k8s.io/v1", "SubjectAccessReview", "subjectaccessreviews")
REVIEW_NEEDS = [Need("create", _TOKEN_REVIEWS), Need("create", _ACCESS_REVIEWS)]


def require_token(api: Api, open_to_all: Collection[web.AbstractRoute]) -> Middleware:
    @alru_cache(maxsize=1024, ttl=VERDICT_SECONDS)
    async def review(token: str, path: str) -> tuple[str | None, bool]:
        """The token's user if it has one, and whether they may read the path."""
        status = (await api.create(_TOKEN_REVIEWS.path(), {"spec": {"token": token}}))["status"]
        if not status.get("authenticated"):
            return None, False
        user = status["user"]
        spec = {
            "user": user["username"],
            **{key: user.get(key) for key in ("uid", "groups", "extra")},
            "nonResourceAttributes": {"verb": "get", "path": path},
        }
        verdict = await api.create(_ACCESS_REVIEWS.path(), {"spec": spec})
        return user["username"], verdict["status"]["allowed"]

    @web.middleware
    async def check(request: web.Request, handler: Handler) -> web.StreamResponse:
        if request.match_info.route in open_to_all:
            return await handler(request)
        path = "/metrics" if request.path in ("/metrics", "/ws/v1/metrics") else "/ws/v1"
        try:
            user, allowed = await review(_token(request), path)
        except ApiError as error:
            log.warning("cannot review a token", error=str(error))
            text = "The API server could not be asked about the token; try again"
            raise web.HTTPServiceUnavailable(text=text) from error
        if user is None:
            raise _unauthorized("The API server does not accept this token")
        if not allowed:
            raise web.HTTPForbidden(text=f"{user} may not get the non-resource URL {path}")
        return await handler(request)

    return check


def _token(request: web.Request) -> str:
    scheme, _, bearer = request.headers.get("Authorization", "").partition(" ")
    token = request.headers.get(TOKEN_HEADER) or (bearer if scheme.lower() == "bearer" else "")
    if not (token.strip() and token.isascii()):
        raise _unauthorized("Send a Kubernetes token, as in `Authorization: Bearer TOKEN`")
    return token.strip()


def _unauthorized(text: str) -> web.HTTPError:
    return web.HTTPUnauthorized(text=text, headers={"WWW-Authenticate": "Bearer"})
