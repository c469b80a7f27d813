"""Two teams on one cluster, their credentials, and the API as one of them is shown it."""

import yaml

from reconciler.settings import Settings
from reconciler.web import app, snapshot
from reconciler.web.sign_in import Identity
from tests.support import devices
from tests.support.manifests import GPU, gang_job, job, manifest, pod
from tests.support.queues import queue, queues_yaml, submitted_by

RBAC = "rbac.authorization.k8s.io/v1"
SECRET = "secret"  # is in every name of the other team's: its namespace, user, jobs and labels
THEIRS, THEIR_USER = f"{SECRET}-lab", f"{SECRET}-bo"
AS_ANA, AS_OPERATOR = ({"X-Reconciler-Token": name} for name in ("ana", "operator"))


class _Verdicts:
    """Stands where the API server's answers would: a token is its user's name."""

    def __init__(self, api, site):
        pass

    async def identify(self, token):
        return Identity(token)

    async def may_get(self, user, path):
        return user.name == "operator"

    async def namespaces_of(self, user):
        return frozenset(["default"] if user.name == "ana" else [])


def ask_for_identities(site, world, monkeypatch):
    """Call it before the site's app is made."""

    async def listed(api, kind):
        return list(world.store.objects[kind.name].values())

    site.settings = Settings(require_token=True)
    monkeypatch.setattr(app, "Reviews", _Verdicts)
    monkeypatch.setattr(snapshot, "_list", listed)


def theirs(annotations=None):
    marks = {"labels": {f"{SECRET}-key": f"{SECRET}-value"}, "namespace": THEIRS}
    return marks | {"annotations": submitted_by(THEIR_USER) | (annotations or {})}


def share_a_cluster(world):
    """The other team runs, has ended, reserves, waits, is at its limit and has a device.

    Ana's `wide` waits behind its gang, and her `brief` was backfilled ahead of that.
    """
    limits = [{"limit": "each", "users": ["*"], "maxresources": {GPU: 24}}]
    shared = queue("shared", limits=limits, properties={"fairshare.half-life": "1h"})
    world.configure(queues_yaml(shared))
    world.add(manifest("v1", "Namespace", THEIRS))
    world.add_nodes(2, gpus=8)
    world.add(devices.device_class(), devices.resource_slice("node-0", devices.gpus(1)))
    world.add(devices.claim_template(f"{SECRET}-template", namespace=THEIRS))
    at = {"queue": "root.shared"}
    device = devices.from_templates(f"{SECRET}-template")
    world.add(
        pod(f"{SECRET}-ended", app=f"{SECRET}-ended", run_seconds=5, **at, **theirs()),
        pod(f"{SECRET}-device", resourceClaims=device, activeDeadlineSeconds=900, **at, **theirs()),
        pod(f"{SECRET}-foreign", node="node-1", schedulerName="another", **theirs()),
        gang_job(f"{SECRET}-runs", 2, gpus=4, activeDeadlineSeconds=3600, **at, **theirs()),
    )
    world.advance(60)
    world.add(gang_job(f"{SECRET}-next", 2, gpus=8, activeDeadlineSeconds=1800, **at, **theirs()))
    world.advance(60)
    ana = at | {"annotations": submitted_by("ana"), "priority": -1}
    world.add(
        pod(f"{SECRET}-limited", gpus=17, **at, **theirs()),
        job("wide", 1, gpus=8, activeDeadlineSeconds=7200, **ana),
        pod("brief", gpus=1, activeDeadlineSeconds=600, **ana),
    )
    world.advance(60)


def binding(name, role, subject, *, namespace=None):
    """A RoleBinding of a ClusterRole to `user:NAME`, `group:NAME` or an account beside it."""
    kind, _, who = subject.rpartition(":")
    named = {"kind": kind.title() or "ServiceAccount", "name": who}
    reference = {"kind": "ClusterRole", "name": role}
    return manifest(
        RBAC, "RoleBinding", name, namespace=namespace, subjects=[named], roleRef=reference
    )


def with_a_certificate(cluster, user, group):
    """Return a kubeconfig whose only credential is a client certificate."""
    issued = cluster.plane.authority.issue_cert(user, common_name=user, organization_name=group)
    pem = cluster.directory / f"{user}.pem"
    issued.private_key_and_cert_chain_pem.write_to_path(pem)
    config = yaml.safe_load(cluster.plane.kubeconfig.read_text())
    config["users"][0]["user"] = {"client-certificate": str(pem), "client-key": str(pem)}
    config["contexts"][0]["context"]["namespace"] = cluster.namespace
    path = cluster.directory / f"{user}.kubeconfig"
    path.write_text(yaml.safe_dump(config))
    return path
