"""kubectl asks `kubectl_complete-gang` how `kubectl gang ...` goes on."""

import os

import pytest

from reconciler.commands.completion import complete


@pytest.mark.parametrize(
    ("typed", "offered"),
    [
        (["wh"], ["what-if"]),
        (["jobs", "--user", "o'hara x", "--wa"], ["--watch"]),
        (["jobs", "-o", ""], ["table", "wide", "json", "yaml"]),
    ],
)
def test_commands_flags_and_choices_are_completed(monkeypatch, capsys, typed, offered):
    monkeypatch.setattr("sys.argv", ["kubectl_complete-gang", *typed])
    monkeypatch.setattr(os, "environ", dict(os.environ))

    with pytest.raises(SystemExit):
        complete()

    assert capsys.readouterr().out.splitlines() == offered
