"""The HTTPS server of the admission webhooks. Every replica runs one.

- /mutate refuses bad gangs and forgeries, names the submitting user, and routes pods here.
- /validate repeats those checks on the final object, after every other webhook.
- /validate-resize refuses a resize past a limit.
- /validate-tenant refuses a tenant's Binding, and writes to what only the cluster may report.
- /validate-conf refuses an invalid config.

A pod may get its `schedulerName` from another webhook, as the Spark operator's do. So the chart
registers /mutate a second time, under a name that sorts last.
"""

import base64
import re
import time
from collections.abc import Awaitable, Callable, Mapping
from functools import partial
from weakref import WeakKeyDictionary

import anyio
import anyio.to_thread
import orjson
import structlog
from aiohttp import web
from aiohttp.typedefs import Handler, Middleware
from anyio.abc import TaskStatus

from reconciler.clock import CLOCK
from reconciler.kube.api import Api
from reconciler.kube.errors import ApiError
from reconciler.kube.kinds import NAMESPACES, PODS, Kind
from reconciler.model import keys
from reconciler.model.config.service import Service
from reconciler.model.config.user import User
from reconciler.model.json import Json, Unreadable
from reconciler.model.resources import Resources
from reconciler.policy.webhooks.calendar import outlook_of
from reconciler.policy.webhooks.config import validate_config
from reconciler.policy.webhooks.queues import Queues
from reconciler.policy.webhooks.review import AdmissionRequest, Admitted, Denied
from reconciler.policy.webhooks.routing import Routing
from reconciler.policy.webhooks.rules import Rules
from reconciler.policy.webhooks.tenants import guard, guard_binding
from reconciler.policy.webhooks.workloads import mutate, verify
from reconciler.scheduler.quota import APPLICATIONS, shortages
from reconciler.settings import Settings
from reconciler.state.applications import AppKey
from reconciler.state.cache import Cache
from reconciler.state.replica import Replica
from reconciler.web.admission.certificates import Certificate
from reconciler.web.admission.reading import read_review
from reconciler.web.admission.resizes import Resizes
from reconciler.web.server import listening

log = structlog.get_logger()

MAX_REVIEW_BYTES = 8 * 2**20
"""One request to a webhook. It holds two objects of up to 3 MiB."""
_SELF_REVIEWS = Kind("authentication.k8s.io/v1", "SelfSubjectReview", "selfsubjectreviews")
_RETRY_SECONDS = 1.0
_CONNECTION_SECONDS = 2.0  # well within the chart's preStop sleep
_OBJECT_NAME = re.compile(r"[-.a-z0-9]{1,253}")

Judge = Callable[[AdmissionRequest], Awaitable[Admitted]]


async def serve_webhooks(
    replica: Replica,
    settings: Settings,
    config_maps: Mapping[str, Json],
    api: Api,
    *,
    task_status: TaskStatus[None] = anyio.TASK_STATUS_IGNORED,
) -> None:
    """Serve the webhooks. The task counts as started once it listens."""
    assert settings.webhook_cert_dir is not None
    tls = Certificate(settings.webhook_cert_dir).context
    judges = Judges(replica, settings, config_maps, api, await _own_user(api))
    app = web.Application(client_max_size=MAX_REVIEW_BYTES, middlewares=[_retiring_connections()])
    app.add_routes(
        [
            _door("/mutate", partial(judges.workload, mutate)),
            _door("/validate", partial(judges.workload, verify)),
            _door("/validate-resize", judges.resize),
            _door("/validate-tenant", judges.tenant),
            _door("/validate-conf", judges.config),
            web.get("/health", _health),
        ]
    )
    async with listening(app, str(settings.bind_address), settings.webhook_port, tls):
        task_status.started()
        await anyio.sleep_forever()


def _retiring_connections() -> Middleware:
    """Return a middleware that closes each connection after a short while.

    The API server keeps to a connection after its replica has left the Service, and a review that
    it sends just as that replica stops is lost. A new connection goes to one that stays.
    """
    opened = WeakKeyDictionary[object, float]()

    @web.middleware
    async def retire(request: web.Request, handler: Handler) -> web.StreamResponse:
        response, now = await handler(request), time.monotonic()
        if now > opened.setdefault(request.task, now) + _CONNECTION_SECONDS:
            response.force_close()
        return response

    return retire


async def _own_user(api: Api) -> str:
    while True:
        try:
            review = await api.create(_SELF_REVIEWS.path(), {})
            return str(review["status"]["userInfo"]["username"])
        except ApiError as error:
            log.warning("the webhooks wait to learn our own user name", error=str(error))
            await anyio.sleep(_RETRY_SECONDS)


class Judges:
    """Gathers what the webhooks' policy needs to know, and applies the policy."""

    def __init__(
        self,
        replica: Replica,
        settings: Settings,
        config_maps: Mapping[str, Json],
        api: Api,
        own_user: str,
    ) -> None:
        self._replica, self._settings = replica, settings
        self._config_maps, self._api, self._own_user = config_maps, api, own_user
        self._config_readers = anyio.CapacityLimiter(1)  # more would starve the loops of the GIL
        self._resizes = Resizes()

    @property
    def _cache(self) -> Cache:
        return self._replica.cache  # it is replaced after a fault

    async def workload(
        self, decide: Callable[[AdmissionRequest, Rules], Admitted], request: AdmissionRequest
    ) -> Admitted:
        annotations, cache = await self._annotations_of(request.namespace), self._cache
        service = cache.config.service if cache.config else Service()
        route_all, trusted = self._settings.route_all_namespaces, cache.tuning.trusts
        rules = Rules(
            cache.tuning,
            Routing(request.namespace, annotations, service, route_all, trusted(request.namespace)),
            self._own_user,
            cache.preemptible_classes,
            self._queues_of(request, annotations),
            lambda node: not cache.tuning.node_selector or cache.nodes.get(node) is not None,
        )
        return decide(request, rules)

    async def resize(self, request: AdmissionRequest) -> Admitted:
        self._resizes.admit(request, self._cache, time.monotonic())
        return Admitted()

    async def tenant(self, request: AdmissionRequest) -> Admitted:
        tuning = self._cache.tuning
        if request.caller.username == self._own_user or tuning.trusts(request.namespace):
            return Admitted()
        if request.kind.kind == "Binding":
            name = ((request.object or {}).get("metadata") or {}).get("name") or ""
            pod = await self._find(PODS.path(request.namespace), name)
            guard_binding(pod, tuning.scheduler_names)
        else:
            guard(request, CLOCK.now())
        return Admitted()

    async def config(self, request: AdmissionRequest) -> Admitted:
        return await anyio.to_thread.run_sync(
            validate_config,
            request,
            self._settings.namespace,
            self._settings.config_prefix,
            dict(self._config_maps),
            outlook_of(self._cache, CLOCK.now()),
            limiter=self._config_readers,
        )

    def _queues_of(
        self, request: AdmissionRequest, annotations: Mapping[str, str]
    ) -> Queues | None:
        namespace, apps, config = request.namespace, self._cache.apps, self._cache.config

        def of_application(app_id: str) -> str | None:
            for app in apps.with_id(AppKey(namespace, app_id)):
                if app.originator and app.account.user.name == request.caller.username:
                    return app.account.queue.path
            return None

        def limit_in_the_way(path: str, user: User, requests: Resources) -> str | None:
            with apps.imagined(namespace, path, user) as app:
                # The pod may join an application that runs already.
                found = (each for each in shortages(app, requests) if each.resource != APPLICATIONS)
                return next((each.wait.message for each in found), None)

        if config is None:
            return None
        parent = annotations.get(keys.PARENT_QUEUE, "").strip() or None
        return Queues(config.partition, namespace, parent, of_application, limit_in_the_way)

    async def _annotations_of(self, namespace: str) -> Mapping[str, str]:
        meta = self._cache.namespace_meta.get(namespace)
        if meta is None:  # made a moment ago, perhaps by the same `kubectl apply`
            meta = (await self._find(NAMESPACES.path(), namespace) or {}).get("metadata", {})
        annotations: Mapping[str, str] = meta.get("annotations", {})
        return annotations

    async def _find(self, collection: str, name: str) -> Json | None:
        """Fetch one object with a list request. We may list these kinds, but not get them."""
        if not _OBJECT_NAME.fullmatch(name):
            return None
        found = await self._api.get(collection, {"fieldSelector": f"metadata.name={name}"})
        return next(iter(found["items"]), None)


def _door(path: str, judge: Judge) -> web.RouteDef:
    async def handle(http: web.Request) -> web.Response:
        try:
            request, refusal = read_review(await http.read())
        except (ValueError, KeyError, TypeError, OSError) as error:
            text = f"This is not an AdmissionReview: {error!s:.1000}\n"
            raise web.HTTPBadRequest(text=text) from error
        try:
            if refusal:
                raise Denied(refusal)
            response = _allowing(await judge(request))
        except Denied as denial:
            log.info(
                "admission denied",
                kind=request.kind.kind,
                namespace=request.namespace,
                user=request.caller.username,
                cause=str(denial)[:500],
            )
            response = {"allowed": False, "status": {"code": 400, "message": str(denial)}}
        except Unreadable as error:
            raise web.HTTPBadRequest(text=f"Cannot read it: {error.__cause__!s:.1000}\n") from error
        except ApiError as error:  # the webhook's failure policy decides
            raise web.HTTPServiceUnavailable(text=f"{error}\n") from error
        review = {
            "apiVersion": "admission.k8s.io/v1",
            "kind": "AdmissionReview",
            "response": {"uid": request.uid, **response},
        }
        return web.Response(body=orjson.dumps(review), content_type="application/json")

    return web.post(path, handle)


def _allowing(admitted: Admitted) -> Json:
    response: Json = {"allowed": True, "warnings": admitted.warnings}
    if admitted.edits:
        patch = [
            {"op": "add", "path": "/" + "/".join(edit.path), "value": edit.value}
            for edit in admitted.edits
        ]
        encoded = base64.b64encode(orjson.dumps(patch)).decode()
        response |= {"patchType": "JSONPatch", "patch": encoded}
    return response


async def _health(_: web.Request) -> web.Response:
    return web.Response(text="ok\n")
