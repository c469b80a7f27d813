import base64
import gzip

import pytest

from reconciler.model.config.configmaps import read_config, read_data
from reconciler.model.config.document import MAX_BYTES
from reconciler.model.config.service import Service
from reconciler.model.config.validate import DEFAULT_PARTITION
from tests.pure.config.builders import tree

A, B = tree("{name: a}"), tree("{name: b}")
FILTERING = "admissionController.filtering"


def packed(content):
    return base64.b64encode(gzip.compress(content)).decode()


def test_no_configmap_and_an_empty_one_mean_the_default():
    config = read_config(None, {"data": None}).config
    assert (config.partition, config.service) == (DEFAULT_PARTITION, Service())


def test_overrides_win_key_by_key():
    config = read_config(
        {"data": {"queues.yaml": A, "log.level": "DEBUG"}}, {"data": {"queues.yaml": B}}
    ).config
    assert (config.partition.text, config.service.log_level) == (B, "debug")


def test_gzip_beats_the_same_maps_data_but_not_the_overrides():
    both = {"data": {"queues.yaml": A}, "binaryData": {"queues.yaml.GZ": packed(B.encode())}}
    assert read_config(None, both).config.partition.text == B
    assert read_config(both, {"data": {"queues.yaml": A}}).config.partition.text == A


@pytest.mark.parametrize(
    ("binary", "message"),
    [
        ({"queues.yaml.gz": "bm90IGd6aXA="}, "not base64 of gzip"),
        ({"queues.yaml.gz": packed(A.encode())[:40]}, "not base64 of gzip"),
        ({"queues.yaml.gz": packed(b"\xff")}, "UTF-8"),
        ({"queues.yaml": "//4="}, "save it as UTF-8"),
        (dict.fromkeys(("a.gz", "b.gz"), packed(bytes(MAX_BYTES // 2 + 1))), "over 8 MiB"),
    ],
)
def test_unusable_binary_data_never_turns_into_the_default_config(binary, message):
    report = read_config(None, {"binaryData": binary})
    assert report.config is None
    assert message in str(report.errors[0])


def test_the_policy_group_names_the_key():
    report = read_data({"service.policyGroup": "prod", "prod.yaml": A, "queues.yaml": "junk"})
    assert report.config.partition.text == A
    assert "no key prod.yaml" in str(read_data({"service.policyGroup": "prod"}).warnings[0])


def test_the_merged_keys_read_back_as_the_same_config():
    config = read_config(
        {"data": {f"{FILTERING}.processNamespaces": "^a"}},
        {"binaryData": {"queues.yaml.gz": packed(A.encode())}},
    ).config
    assert read_data(dict(reversed(config.data.items()))).config == config
    assert read_data({**config.data, "log.level": "1"}).config.checksum != config.checksum


def test_service_keys_are_typed():
    report = read_data(
        {
            "service.clusterId": "east",
            "service.volumeBindTimeout": "10m",
            "service.disableGangScheduling": "False",
            "service.placeholderImage": "pause:3.10\n",
            "service.placeholderRunAsUser": "1000",
            "service.placeholderFsGroup": "0",
            "event.ringbufferCapacity": "50",
            "reconciler.pauseBinding": "true",
        }
    )
    assert report.warnings == ()
    assert report.config.service == Service(
        cluster_id="east",
        volume_bind_timeout=600,
        disable_gang_scheduling=False,
        placeholder_image="pause:3.10",
        placeholder_run_as_user=1000,
        event_ring_buffer_capacity=50,
        pause_binding=True,
    )


def test_namespace_filters_tell_unset_from_empty():
    unset = read_data({}).config.service
    assert unset.process_namespaces is None
    assert unset.bypass_namespaces.matches("kube-system")
    service = read_data(
        {
            f"{FILTERING}.processNamespaces": "",
            f"{FILTERING}.bypassNamespaces": "",
            f"{FILTERING}.labelNamespaces": "^spark-, ray,",
        }
    ).config.service
    assert service.process_namespaces.texts == service.bypass_namespaces.texts == ()
    names = ["spark-a", "my-spark-a", "kuberay"]
    assert list(filter(service.label_namespaces.matches, names)) == ["spark-a", "kuberay"]


@pytest.mark.parametrize(
    ("text", "message"),
    [("a," * 1001, "the most is 1000"), ("a{999}," * 99, "50,000 instructions")],
)
def test_a_list_of_expressions_is_bounded_as_a_whole(text, message):
    assert message in str(read_data({f"{FILTERING}.bypassNamespaces": text}).errors[0])


def test_faults_in_keys_and_queues_come_together():
    report = read_data(
        {
            "service.volumeBindTimeout": "600",
            f"{FILTERING}.bypassNamespaces": "(",
            "reconciler.pauseBinding": "ture",
            "queues.yaml": tree("{name: a.b}"),
        }
    )
    assert [str(error).partition(":")[0] for error in report.errors] == [
        "service.volumeBindTimeout",
        f"{FILTERING}.bypassNamespaces",
        "reconciler.pauseBinding",
        "queues.yaml line 1",
    ]


def test_keys_without_effect_get_warnings():
    report = read_data(
        {"kubernetes.qps": "5", "log.core.level": "INFO", "queues.yml": A, "log.level": "loud"}
    )
    assert report.config is not None
    assert list(map(str, report.warnings)) == [
        "log.level: 'loud' is not one of DEBUG, INFO, WARN, ERROR, so it is ignored",
        "queues.yml: unknown key has no effect; did you mean 'queues.yaml'?",
        "these YuniKorn keys have no effect here: kubernetes.qps, log.core.level",
    ]
