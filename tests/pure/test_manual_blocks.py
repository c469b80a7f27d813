"""The rules by which tests/cluster/test_manual.py reads a page and judges its output."""

import re

import pytest
import typer

from reconciler.cli import app
from tests.support.manual import PAGES, Step, read_page, shows


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_each_page_has_something_to_run(page):
    assert read_page(page.read_text()).steps


@pytest.mark.parametrize(
    ("text", "complaint"),
    [
        ("```yaml\nkind: Job\n```\n", "would not be run"),
        ("```python\nprint()\n```\n", "would not be run"),
        ("1. Then:\n\n   ```sh\n   true\n   ```\n", "indented"),
        ("```yaml\n# job.yaml\nkind: Job\n```\n", "no command uses job.yaml"),
        ("<!-- skip: slow -->\n```sh\ntrue\n```\n", "unknown comment"),
        ("<!-- needs: Ray -->\n```console\n$ ray status\nfine\n```\n", "would not be checked"),
    ],
)
def test_a_block_that_nothing_would_check_is_an_error(text, complaint):
    with pytest.raises(ValueError, match=complaint):
        read_page(text)


def test_each_command_in_running_text_exists_with_its_flags():
    commands = typer.main.get_command(app).commands
    text = "".join(page.read_text() for page in PAGES)
    mentions = re.findall(r"`reconciler ([a-z-]+)([^`]*)`", text)
    assert mentions
    for name, rest in mentions:
        flags = {flag for each in commands[name].params for flag in each.opts + each.secondary_opts}
        assert set(re.findall(r" (--?[a-zA-Z][\w-]*)", rest)) <= flags, name


def test_a_session_is_split_into_commands_with_their_output():
    text = "<!-- given: first -->\n```console\n$ one |\n    two\n$ three\nprinted\n```\n"
    expected = [Step("first"), Step("one |\n    two"), Step("three", "printed\n")]
    assert read_page(text).steps == expected


@pytest.mark.parametrize(
    ("shown", "holds"),
    [
        ("train-xvqrh 3/3 Running 2h", True),
        ("NAME ...\nnext ... Waiting ...", True),
        ("train-xvqrh 2/3 Running 2h", False),
        ("train-xvqrh 3/3", False),
        ("next ...\nNAME ...", False),
    ],
)
def test_shown_output_may_differ_only_in_what_varies(shown, holds):
    printed = "NAME   PODS\ntrain-b7k2p   3/3   Running   1h59m\nnext   0/3   Waiting   -\n"
    assert shows(printed, shown) == holds
