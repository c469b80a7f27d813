"""The history's benchmark at a tiny size."""

import json

from bench import history


def test_two_parts_of_jobs_are_listed_in_each_form(tmp_path, monkeypatch):
    """It raises an error if a form has fewer lines than there are jobs."""
    monkeypatch.setattr(history, "tune_collector", lambda: None)
    history.run(jobs=1200, burst=16, out=tmp_path / "history.json")

    targets = json.loads((tmp_path / "history.json").read_text())["targets"]
    assert sum("s of CPU, on both sides" in each["name"] for each in targets) == 3
