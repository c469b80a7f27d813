import anyio
import pytest

from reconciler.kube.access import Permission, missing_permissions
from reconciler.kube.connection import connect
from reconciler.kube.errors import Unknown
from reconciler.kube.kinds import LEASES, PODS, Kind
from tests.cluster.kube.helpers import account_token

RBAC = "rbac.authorization.k8s.io"


async def test_the_permissions_that_an_account_lacks_are_named(plane, admin, namespace, tmp_path):
    token = await account_token(admin, namespace, "limited")
    rules = [
        {"apiGroups": [""], "resources": ["pods"], "verbs": ["create"]},
        {"apiGroups": [LEASES.group], "resources": ["leases"], "verbs": ["get"]},
    ]
    binding = {
        "roleRef": {"apiGroup": RBAC, "kind": "Role", "name": "some"},
        "subjects": [{"kind": "ServiceAccount", "name": "limited", "namespace": namespace}],
    }
    for kind, body in (("Role", {"rules": rules}), ("RoleBinding", binding)):
        path = Kind(f"{RBAC}/v1", kind, f"{kind.lower()}s").path(namespace)
        await admin.create(path, {"metadata": {"name": "some"}, **body})
    granted = [
        Permission("create", PODS, namespace=namespace),
        Permission("get", LEASES, namespace=namespace),
    ]
    lacking = [
        Permission("create", PODS),
        Permission("create", PODS, "binding", namespace),
        Permission("update", LEASES, namespace=namespace),
    ]

    kubeconfig = plane.write_kubeconfig(tmp_path / "limited", token=token)
    async with connect(kubeconfig) as connection, connection.client() as api:
        with anyio.fail_after(30):  # the authorizer learns of roles by a watch of its own
            while await missing_permissions(api, granted):
                await anyio.lowlevel.checkpoint()
        missing = await missing_permissions(api, [*granted, *lacking])

    assert [str(need) for need in missing] == [
        "create pods",
        f"create pods/binding in namespace {namespace}",
        f"update leases.coordination.k8s.io in namespace {namespace}",
    ]


async def test_a_failed_review_is_a_plain_api_error(api, proxy):
    proxy.on("POST").answer(500)
    with pytest.raises(Unknown):
        await missing_permissions(api, [Permission("get", PODS), Permission("list", PODS)])
