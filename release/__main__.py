"""`make release`: the wheel, the chart and the image of the current commit. It uploads nothing.

It stops if the checkout has uncommitted changes, if the changelog lacks the version, or if a pinned
dependency has no wheel for Linux on x86-64 or arm64. The image is for the machine that builds it.
Its base is made from Debian 12's packages, so no registry is needed.
"""

import argparse
import hashlib
import platform
import shutil
import sys
import tempfile
from pathlib import Path

import anyio

from reconciler.sandbox.binaries import find_binaries
from release.images import Builder, bootstrap_debian, check_host, version_of
from release.tools import ROOT, Failed, exit_after, export, run
from release.wheels import MACHINES, download_wheels

NAME = "gang-reconciler"


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m release", description=__doc__)
    parser.add_argument("--base", help="an image with Python 3.11 and pip; by default Debian's")
    base = parser.parse_args().base
    if changed := run("git", "status", "--short"):
        raise Failed(f"A release is made from a commit. Commit or remove these first:\n{changed}")
    version = version_of(ROOT)
    if f"## {version}" not in (ROOT / "CHANGELOG.md").read_text().splitlines():
        raise Failed(f"CHANGELOG.md has no section `## {version}`.")
    check_host()

    with tempfile.TemporaryDirectory(prefix=f"{NAME}-release-") as name:
        scratch = Path(name)
        source, out = export("HEAD", scratch / "source"), scratch / "out"
        for machine in MACHINES:
            print(f"Checking that every dependency has a wheel for {machine}", flush=True)
            download_wheels(source, machine, scratch / machine)
        print("Building the wheel, and trying it in a new environment", flush=True)
        run(sys.executable, "-m", "pip", "wheel", "--no-deps", f"--wheel-dir={out}", source)
        _try_wheel(next(out.glob("*.whl")), version, source, scratch)
        print("Packaging the chart", flush=True)
        run(anyio.run(find_binaries) / "helm", "package", source / "helm", f"--destination={out}")
        print("Building the image", flush=True)
        _build_image(source, version, base, scratch, out)
        shutil.copy(source / "CHANGELOG.md", out)
        _write_checksums(out)
        target = ROOT / "dist" / version
        shutil.rmtree(target, ignore_errors=True)
        target.parent.mkdir(exist_ok=True)
        shutil.move(out, target)
    for file in sorted(target.iterdir()):
        print(f"{file.stat().st_size / 1e6:7.2f} MB  {file.relative_to(ROOT)}")


def _try_wheel(wheel: Path, version: str, source: Path, scratch: Path) -> None:
    programs = scratch / "venv/bin"
    run(sys.executable, "-m", "venv", programs.parent)
    run(programs / "pip", "install", f"--constraint={source / 'constraints.txt'}", wheel)
    alone = ("env", "-u", "PYTHONPATH")
    for program in ("reconciler", "kubectl-gang"):
        if (said := run(*alone, programs / program, "--version", cwd=scratch).strip()) != version:
            raise Failed(f"The wheel's {program} is version {said}, and the chart {version}.")
    run(*alone, programs / "python", "-c", "import reconciler.daemon", cwd=scratch)
    (trace := scratch / "trace.csv").write_text("id,submit,run,members\na,0,60,2\n")
    run(*alone, programs / "reconciler", "simulate", trace, "--report=report.html", cwd=scratch)


def _build_image(source: Path, version: str, base: str | None, scratch: Path, out: Path) -> None:
    builder, image = Builder(scratch), f"localhost/{NAME}:{version}"
    if base is None:
        base = "localhost/debian-python"
        bootstrap_debian(scratch / "debian.tar")
        builder.from_scratch(base, scratch / "debian.tar")
    builder.from_dockerfile(
        image,
        source,
        base,
        f"org.opencontainers.image.version={version}",
        f"org.opencontainers.image.revision={run('git', 'rev-parse', 'HEAD').strip()}",
    )
    builder.save(image, out / f"{NAME}-{version}-{platform.machine()}.oci.tar")


def _write_checksums(folder: Path) -> None:
    lines = [
        f"{hashlib.sha256(file.read_bytes()).hexdigest()}  {file.name}\n"
        for file in sorted(folder.iterdir())
    ]
    (folder / "SHA256SUMS").write_text("".join(lines))


if __name__ == "__main__":
    exit_after(main)
