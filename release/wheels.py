"""The wheels of the project's dependencies, as constraints.txt pins them."""

import sys
import tomllib
from pathlib import Path

from release.tools import run

MACHINES = ("x86_64", "aarch64")
_PYTHON, _GLIBC_MINOR = "3.11", 36  # those of Debian 12, the image's base


def download_wheels(source: Path, machine: str, folder: Path) -> None:
    """All that installing the source needs. Fails by name if something would be compiled."""
    project = tomllib.loads((source / "pyproject.toml").read_text())
    # Given a platform, pip does not infer the older ones.
    tags = ["manylinux2014", *(f"manylinux_2_{minor}" for minor in range(17, _GLIBC_MINOR + 1))]
    run(
        *(sys.executable, "-m", "pip", "download", "--quiet", "--only-binary=:all:"),
        f"--python-version={_PYTHON}",
        *(f"--platform={tag}_{machine}" for tag in tags),
        f"--constraint={source / 'constraints.txt'}",
        f"--dest={folder}",
        *project["project"]["dependencies"],
        *project["build-system"]["requires"],
    )
