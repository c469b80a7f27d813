import base64
import json
import os

import pytest
import trustme
import yaml
from cryptography import x509

from reconciler import permissions
from reconciler.engine.informers import OPTIONAL_KINDS
from reconciler.model.config.configmaps import read_data
from reconciler.sandbox.errors import SandboxError
from reconciler.settings import Settings
from reconciler.web.access import REVIEW_NEEDS
from tests.support.chart import NAME, helm, render
from tests.support.chart_values import CHART, settings_schema, settings_values

REGENERATE = "run `python -m tests.support.chart_values`"
WEBHOOKS = ("MutatingWebhookConfiguration", "ValidatingWebhookConfiguration")
EXTRAS = ("serviceMonitor", "prometheusRule", "grafanaDashboard", "networkPolicy")


def settings_of(rendered, monkeypatch):
    """As the daemon would read them from the Deployment's environment."""
    [container] = rendered["Deployment", NAME]["spec"]["template"]["spec"]["containers"]
    variables = {each["name"]: each["value"] for each in container["env"]}
    assert {name.removeprefix("RECONCILER_").lower() for name in variables} <= {
        *Settings.model_fields
    }
    monkeypatch.setattr(os, "environ", variables)
    return Settings(webhook_cert_dir=None)


def granted(rendered):
    return {
        (verb, group, resource, namespace)
        for kind, namespace in (("ClusterRole", None), ("Role", "scheduling"))
        for rule in rendered[kind, NAME]["rules"]
        for verb in rule["verbs"]
        for group in rule["apiGroups"]
        for resource in rule["resources"]
    }


def needed(needs):
    return {
        (n.verb, n.kind.group, "/".join(filter(None, (n.kind.plural, n.subresource))), n.namespace)
        for n in needs
    }


def test_every_setting_is_a_value_with_a_schema():
    assert yaml.safe_load((CHART / "values.yaml").read_text())["settings"] == settings_values(), (
        REGENERATE
    )
    schema = json.loads((CHART / "values.schema.json").read_text())
    assert schema["properties"]["settings"] == settings_schema(), REGENERATE


async def test_values_reach_the_daemon_and_leave_the_config_map_its_say(plane, monkeypatch):
    given = {"maxGangMembers": 2_000_000, "nodeSelector": "pool in (a, b)", "requireToken": True}
    keys = {
        "service.placeholderImage": "own/pause:1",
        "service.placeholderRunAsUser": 1_000_000,
        "service.disableGangScheduling": True,
        "service.volumeBindTimeout": "7s",
        "admissionController.filtering.generateUniqueAppId": True,
    }
    queues = "partitions:\r\n  - name: default\r\n    queues: [{name: root, queues: [{name: a}]}]"
    rendered = await render(plane, settings=given, config={"data": keys, "queues": queues})

    config = read_data(rendered["ConfigMap", "yunikorn-defaults"]["data"]).config
    assert "root.a" in config.partition.queues
    tuning = settings_of(rendered, monkeypatch).with_service(config.service, True)
    assert (tuning.max_gang_members, tuning.node_selector, tuning.require_token) == (
        *given.values(),
    )
    assert (tuning.placeholder_image, tuning.placeholder_run_as_user) == ("own/pause:1", 1_000_000)
    assert (tuning.node_scoring, tuning.volume_bind_timeout_seconds) == ("pack", 7)
    assert tuning.disable_gangs
    assert tuning.unique_app_ids


async def test_the_account_may_do_what_the_daemon_needs_and_no_more(plane):
    optional = [need for kind in OPTIONAL_KINDS for need in permissions.optional_needs(kind)]
    basic = needed([*permissions.needs("scheduling"), *optional])
    basic |= needed([*permissions.VERDICT_NEEDS, *permissions.provisioning_needs("scheduling")])
    for verb in ("create", "delete"):  # to ask for nodes with devices; a refusal is reported
        basic.add((verb, "resource.k8s.io", "resourceclaimtemplates", "scheduling"))
    basic.add(("list", "", "configmaps", None))  # only cluster-autoscaler's status, by its name
    basic.add(("patch", "", "pods", None))  # for time limits, and not required at start-up either
    assert (
        granted(await render(plane, webhooks={"enabled": False}, settings={"requireToken": False}))
        == basic
    )
    own_name = ("create", "authentication.k8s.io", "selfsubjectreviews", None)
    everything = await render(plane)
    assert granted(everything) == basic | needed(REVIEW_NEEDS) | {own_name}


@pytest.mark.parametrize("source", ["certManager", "secret"])
async def test_two_renders_are_the_same_when_the_certificate_is_not_the_charts(plane, source):
    authority = trustme.CA().cert_pem.bytes().decode()
    certificate = {"source": source, "secretName": "own", "caBundle": authority}
    values = {"webhooks": {"certificate": certificate}, "config": {"create": False}}
    first, second = [await helm(plane, "template", NAME, CHART, values=values) for _ in range(2)]
    assert first == second

    rendered = await render(plane, **values)
    made = [name for kind, name in rendered if kind in ("Secret", "ConfigMap")]
    assert made == ["yunikorn-sign-in"]
    [volume] = rendered["Deployment", NAME]["spec"]["template"]["spec"]["volumes"]
    if source == "secret":
        assert volume["secret"]["secretName"] == "own"
        assert all(
            h["clientConfig"]["caBundle"] for k in WEBHOOKS for h in rendered[k, NAME]["webhooks"]
        )
    else:
        issued = rendered["Certificate", NAME]["spec"]
        assert issued["secretName"] == volume["secret"]["secretName"]
        assert issued["dnsNames"] == [f"{NAME}-webhook.scheduling.svc"]
        injected = {"cert-manager.io/inject-ca-from": f"scheduling/{NAME}"}
        assert all(rendered[kind, NAME]["metadata"]["annotations"] == injected for kind in WEBHOOKS)


async def test_the_charts_own_certificate_is_for_the_service_that_the_webhooks_name(plane):
    rendered = await render(plane, namespace="default")
    secret = rendered["Secret", f"{NAME}-tls"]["data"]
    issued, authority = (
        x509.load_pem_x509_certificate(base64.b64decode(secret[key]))
        for key in ("tls.crt", "ca.crt")
    )
    issued.verify_directly_issued_by(authority)
    [name] = issued.extensions.get_extension_for_class(x509.SubjectAlternativeName).value
    for client in (h["clientConfig"] for k in WEBHOOKS for h in rendered[k, NAME]["webhooks"]):
        assert client["caBundle"] == secret["ca.crt"]
        assert name.value == "{name}.{namespace}.svc".format(**client["service"])
        assert ("Service", client["service"]["name"]) in rendered
    manifests = yaml.safe_dump_all(rendered.values())
    await plane.kubectl("create", "--dry-run=server", "--filename=-", stdin=manifests)


async def test_monitoring_is_optional_and_carries_the_shipped_files(plane):
    plain = await render(plane)
    full = await render(plane, **{extra: {"enabled": True} for extra in EXTRAS})
    added = {kind: full[kind, name] for kind, name in full.keys() - plain.keys()}
    assert added.keys() == {"ServiceMonitor", "PrometheusRule", "ConfigMap", "NetworkPolicy"}
    files = CHART / "files"
    assert added["PrometheusRule"]["spec"] == yaml.safe_load((files / "alerts.yaml").read_text())
    dashboard = json.loads(added["ConfigMap"]["data"]["gang-reconciler.json"])
    assert dashboard == json.loads((files / "grafana-dashboard.json").read_text())


def test_each_alert_says_what_to_do():
    [group] = yaml.safe_load((CHART / "files" / "alerts.yaml").read_text())["groups"]
    assert [rule["alert"] for rule in group["rules"] if "runbook" not in rule["annotations"]] == []


async def test_the_migration_values_route_all_warn_and_keep_placeholders(plane, monkeypatch):
    rendered = await render(plane, "--values", CHART / "values-migration.yaml")
    assert ("Job", f"{NAME}-cleanup") not in rendered
    settings = settings_of(rendered, monkeypatch)
    assert (settings.route_all_namespaces, settings.invalid_gangs) == (True, "warn")
    assert not settings.require_token
    assert "system:authenticated" not in json.dumps(list(rendered.values()))


async def test_two_instances_in_one_namespace_share_no_object(plane):
    settings = {"schedulerName": "gpu", "configPrefix": "gpu"}
    second = await render(plane, fullnameOverride="gpu", settings=settings)
    assert not second.keys() & (await render(plane)).keys()


@pytest.mark.parametrize(
    ("values", "cause"),
    [
        ({"settings": {"leaseSecond": 3}}, "leaseSecond"),
        ({"settings": {"leaseSeconds": 1}}, "leaseSeconds"),
        ({"replicaCount": 3}, "replicaCount"),
        ({"webhooks": {"certificate": {"source": "secret", "secretName": "own"}}}, "caBundle"),
    ],
)
async def test_a_bad_value_is_refused_by_name(plane, values, cause):
    with pytest.raises(SandboxError, match=cause):
        await render(plane, **values)
