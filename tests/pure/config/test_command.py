"""`reconciler validate`, on files as people have them."""

import json
import re
from pathlib import Path
from textwrap import indent

import pytest
import typer
from typer.testing import CliRunner

from reconciler.commands.validate import validate
from reconciler.model.config.files import read_file

REPOSITORY = Path(__file__).parents[3]
GOOD = """\
partitions:
  - name: default
    queues:
      - name: a
        maxapplications: 3
        resources:
          max:
            vcore: 500m
"""
BAD = GOOD.replace("500m", "lots")
HEAD = "apiVersion: v1\nkind: ConfigMap\nmetadata:\n  name: yunikorn-configs\n"

app = typer.Typer()
app.command()(validate)


def run(content):
    result = CliRunner().invoke(app, ["-"], input=content, catch_exceptions=False)
    return result.exit_code, result.output


def data(text):
    return "log.level: INFO\nqueues.yaml: |\n" + indent(text, "  ")


def manifest(text):
    return HEAD + "data:\n" + indent(data(text), "  ")


def as_json(text):
    metadata = {"name": "yunikorn-configs", "resourceVersion": "7"}
    body = {"apiVersion": "v1", "data": {"queues.yaml": text}, "kind": "ConfigMap"}
    return json.dumps(body | {"metadata": metadata}, indent=4)


FORMS = {
    "queues.yaml": lambda text: text,
    "manifest": manifest,
    "data": data,
    "data under its key": lambda text: "data:\n" + indent(data(text), "  "),
    "list": lambda text: "kind: List\nitems:\n-\n" + indent(manifest(text), "  "),
    "among other manifests": lambda text: "kind: Namespace\n---\n" + manifest(text),
    "over the defaults": lambda text: (
        manifest(text) + "---\n" + manifest("junk").replace("-configs", "-defaults")
    ),
    "json": as_json,
}
SAVINGS = {
    "clean": lambda text: text,
    "crlf": lambda text: text.replace("\n", "\r\n"),
    "bom": lambda text: "\ufeff" + text,
    "markers": lambda text: f"---\n{text}\n---\n",
    "comments": lambda text: f"# équipe\n\n{text}\n# end",
    "no last newline": str.rstrip,
}


@pytest.mark.parametrize("saving", SAVINGS)
@pytest.mark.parametrize("form", FORMS)
def test_every_form_gives_the_same_queues_and_points_at_the_files_own_line(form, saving):
    good, bad = (SAVINGS[saving](FORMS[form](text)) for text in (GOOD, BAD))
    report = read_file(good.encode())
    assert report.errors == report.warnings == ()
    assert report.partition.queues == read_file(GOOD.encode()).partition.queues

    (error,) = read_file(bad.encode()).errors
    assert error.path == "root.a"
    assert "vcore: lots" in bad.splitlines()[error.line - 1]


def test_a_bom_crlf_and_quoted_numbers_inside_a_configmap_change_nothing():
    text = "\ufeff" + GOOD.replace("3", '"3"').replace("500m", "0.5").replace("\n", "\r\n")
    report = read_file(as_json(text).encode())
    assert report.partition.queues == read_file(GOOD.encode()).partition.queues


def test_json_escapes_beyond_the_basic_plane_are_read():
    text = GOOD + "# \N{ROCKET} \\ud83d\\ude80\n"
    assert read_file(as_json(text).encode()).partition.text == text


def test_a_quoted_queue_file_also_gives_the_line_within_it():
    assert "(line 8 of queues.yaml)" in run(as_json(BAD))[1]


def test_the_exit_code_tells_valid_from_invalid(tmp_path):
    (path := tmp_path / "queues.yaml").write_text(GOOD)
    result = CliRunner().invoke(app, [str(path)])
    assert (result.exit_code, result.output) == (0, "valid: 2 queues, 1 placement rule\n")
    assert run(BAD) == (
        1,
        "error: line 8: root.a: resources.max.vcore: 'lots' is not a quantity such as "
        "2, 0.5 or 500m\ninvalid\n",
    )
    assert CliRunner().invoke(app, [str(tmp_path / "missing")]).exit_code == 2


@pytest.mark.parametrize(
    ("content", "code", "message"),
    [
        (GOOD.encode("utf-16"), 1, "save it as UTF-8"),
        (manifest(GOOD).replace(" |", ""), 1, "line 7: queues.yaml: the value must be text"),
        (HEAD + "data:\n  reconciler.pauseBinding: true", 1, "put 'true' in quotes"),
        (HEAD + "data:\n  service.volumeBindTimeout: x", 1, "line 6: service.volumeBindTimeout"),
        (HEAD + data(GOOD), 1, "does it belong under data?"),
        ("apiVersion: v1\nkind: Pod", 1, "the kinds here are 'Pod'"),
        (GOOD.replace("partitions", "partition"), 1, "did you mean 'partitions'?"),
        (manifest(GOOD).replace("-configs", "-config"), 0, "not 'yunikorn-config'"),
        ("", 0, "the file is empty"),
    ],
)
def test_a_slip_in_the_file_is_named(content, code, message):
    exit_code, output = run(content)
    assert exit_code == code
    assert message in output


def test_the_example_and_the_manuals_configs_are_valid_without_warnings():
    pages = (REPOSITORY / f"docs/concepts/{name}.md" for name in ("queues", "order"))
    manual = "".join(page.read_text() for page in pages)
    blocks = re.findall(r"```yaml\n(.*?)```", manual, re.DOTALL)
    assert blocks
    for text in [*blocks, (REPOSITORY / "examples/queues/yunikorn-configs.yaml").read_text()]:
        report = read_file(text.encode())
        assert report.errors == report.warnings == ()


@pytest.mark.parametrize(
    "form",
    [
        lambda text: "yunikornDefaults:\n" + indent(data(text), "  "),
        lambda text: "configuration: |\n" + indent(text, "  "),
        lambda text: "yunikorn:\n  yunikornDefaults:\n" + indent(data(text), "    "),
        lambda text: "config:\n  queues: |\n" + indent(text, "    "),
    ],
    ids=["YuniKorn's", "YuniKorn's older key", "a parent chart's", "ours"],
)
def test_the_config_is_found_in_helm_values(form):
    others = "image: {tag: scheduler-1.9.0}\nresources:\n  limits: {cpu: 4}\n"
    assert run(others + form(GOOD)) == (0, "valid: 2 queues, 1 placement rule\n")
    bad = others + form(BAD)
    code, said = run(bad)
    assert (code, said.startswith(f"error: line {len(bad.splitlines())}: ")) == (1, True), said


def test_helm_values_with_no_config_are_called_what_they_are():
    code, said = run("embedAdmissionController: false\nyunikornDefaults: {}\nresources: {}\n")
    assert (code, said.count("error:"), "these are Helm values" in said) == (1, 1, True)
