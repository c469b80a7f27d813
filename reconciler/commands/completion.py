"""`kubectl_complete-gang`, which kubectl runs to complete `kubectl gang ...`."""

import os
import shlex
import sys

from reconciler.cli import app

_VARIABLE = "_KUBECTL_GANG_COMPLETE"


def complete() -> None:
    """Print completions of the last argument. Typer answers as it does for bash."""
    words = ["kubectl-gang", *(sys.argv[1:] or [""])]
    os.environ["COMP_WORDS"], os.environ["COMP_CWORD"] = shlex.join(words), str(len(words) - 1)
    os.environ[_VARIABLE] = "complete_bash"
    app(prog_name=words[0], complete_var=_VARIABLE)
