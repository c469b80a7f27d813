"""What Kubernetes' resource-claim controller does: it makes pods' claims, and clears them."""

from functools import partial

from reconciler.kube.kinds import CLAIM_TEMPLATES, RESOURCE_CLAIMS
from reconciler.model.devices.claims import FINALIZER
from reconciler.model.json import Json
from reconciler.sandbox.objects import Change, name_of, uid_of
from reconciler.simulation.store import Key, Store, has_ended


class SimulatedClaimController:
    def __init__(self, store: Store) -> None:
        self.lag = 0.0
        self._store = store
        self._lacking: dict[Key, None] = {}  # pods that wait for a template
        self._claims_of: dict[str, dict[Key, None]] = {}  # by the UID of an owner or a consumer
        store.changed.subscribe(self._changed)

    def _changed(self, kind: str, change: Change, obj: Json) -> None:
        later, key = partial(self._store.clock.after, self.lag), self._store.key
        if kind == "Pod" and (change == "drop" or has_ended(obj)):
            for claim in self._claims_of.pop(uid_of(obj), ()):
                later(partial(self._clear, claim))
        elif kind == "Pod" and "resourceClaims" in obj["spec"] and _unmade(obj):
            later(partial(self._make_claims, key(obj)))
        elif kind == CLAIM_TEMPLATES.name:
            for pod in self._lacking:
                later(partial(self._make_claims, pod))
        elif kind == RESOURCE_CLAIMS.name and change == "put" and (pods := _pods_of(obj)):
            for pod_reference in pods:
                self._claims_of.setdefault(pod_reference["uid"], {})[key(obj)] = None
            later(partial(self._clear, key(obj)))

    def _make_claims(self, key: Key) -> None:
        store = self._store
        self._lacking.pop(key, None)
        if (pod := store.objects["Pod"].get(key)) is None or not (unmade := _unmade(pod)):
            return
        templates = [
            store.objects[CLAIM_TEMPLATES.name].get((key[0], each["resourceClaimTemplateName"]))
            for each in unmade
        ]
        if None in templates:
            self._lacking[key] = None
            return
        owner = {"apiVersion": "v1", "kind": "Pod", "name": name_of(pod), "uid": uid_of(pod)}
        statuses = list(pod["status"].get("resourceClaimStatuses", ()))
        for entry, template in zip(unmade, filter(None, templates), strict=True):
            name = f"{name_of(pod)}-{entry['name']}-{uid_of(pod)}"
            meta = {
                "name": name,
                "namespace": key[0],
                "ownerReferences": [owner | {"controller": True}],
            }
            kind = {"apiVersion": RESOURCE_CLAIMS.api_version, "kind": RESOURCE_CLAIMS.name}
            store.create(kind | {"metadata": meta, "spec": template["spec"]["spec"]})
            statuses.append({"name": entry["name"], "resourceClaimName": name})
        store.patch(pod, {"status": {"resourceClaimStatuses": statuses}})

    def _clear(self, key: Key) -> None:
        store = self._store
        if (claim := store.objects[RESOURCE_CLAIMS.name].get(key)) is None:
            return

        def is_done(reference: Json) -> bool:
            pod = store.objects["Pod"].get((key[0], reference["name"]))
            return pod is None or uid_of(pod) != reference["uid"] or has_ended(pod)

        consumers = claim.get("status", {}).get("reservedFor", [])
        staying = [each for each in consumers if each["resource"] != "pods" or not is_done(each)]
        if staying != consumers:
            changes: Json = {"status": {"reservedFor": staying or None}}
            if not staying and FINALIZER in (finalizers := claim["metadata"].get("finalizers", ())):
                changes["status"] |= {"allocation": None, "devices": None}
                changes["metadata"] = {
                    "finalizers": [e for e in finalizers if e != FINALIZER] or None
                }
            store.patch(claim, changes)
        if not staying and any(map(is_done, _owners(claim))):
            store.delete(claim)


def _unmade(pod: Json) -> list[Json]:
    made = {each["name"] for each in pod["status"].get("resourceClaimStatuses", ())}
    entries = pod["spec"].get("resourceClaims") or ()
    return [e for e in entries if "resourceClaimTemplateName" in e and e["name"] not in made]


def _owners(claim: Json) -> list[Json]:
    return [each for each in claim["metadata"].get("ownerReferences", ()) if each["kind"] == "Pod"]


def _pods_of(claim: Json) -> list[Json]:
    return [*_owners(claim), *claim.get("status", {}).get("reservedFor", ())]
