"""Builds the images that the test runs: the checkout's, the last release's, and workloads."""

import shutil
import tempfile
from pathlib import Path

from release.images import Builder, bootstrap_debian
from release.tools import ROOT, exit_after, export
from tests.image.host import ARCHIVES, BUILT, REPOSITORY, SLEEPER, check_host
from tests.image.spark.image import build_spark
from tests.upgrade.released import COMMIT

BASE = "localhost/debian-python"
SLEEP = '["/busybox", "sh", "-c", "trap exit TERM; /busybox sleep 86400 & wait"]'


def main():
    check_host()
    BUILT.mkdir(parents=True, exist_ok=True)
    debian = BUILT / "debian.tar"
    if not debian.exists():
        print("Making a base image from Debian's packages", flush=True)
        bootstrap_debian(debian)
    with tempfile.TemporaryDirectory(prefix="gang-reconciler-images-") as name:
        scratch = Path(name)
        builder = Builder(scratch)
        (scratch / "sleeper").mkdir()
        shutil.copy(shutil.which("busybox"), scratch / "sleeper")
        builder.from_scratch(SLEEPER, scratch / "sleeper", "--user=65532", f"--entrypoint={SLEEP}")
        builder.save(SLEEPER, ARCHIVES[SLEEPER])

        builder.from_scratch(BASE, debian)
        build_spark(builder, BASE, scratch)
        sources = {"current": ROOT}
        if not (built := BUILT / f"previous-is-{COMMIT}").exists():
            sources["previous"] = export(COMMIT, scratch / "previous")
        for tag, source in sources.items():
            print(f"Building the {tag} image", flush=True)
            image = f"{REPOSITORY}:{tag}"
            builder.from_dockerfile(image, source, BASE)
            builder.save(image, ARCHIVES[image])
        built.touch()


if __name__ == "__main__":
    exit_after(main)
