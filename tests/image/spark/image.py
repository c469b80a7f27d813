"""Spark's image: the Debian base, the host's Java, and PyPI's pyspark."""

import shutil
import sys
from pathlib import Path

from release.tools import run
from tests.image.host import ARCHIVES, SPARK, SPARK_HOME, SPARK_VERSION

# The JVMs live for seconds, and share the cores with the control plane.
JAVA_OPTIONS = "-XX:TieredStopAtLevel=1 -XX:+UseSerialGC"
_ENTRY_POINT = Path(__file__).with_name("entrypoint.sh")


def build_spark(builder, base, scratch):
    """Install Spark in SPARK_HOME and save its image, unless both are up to date."""
    archive = ARCHIVES[SPARK]
    if not SPARK_HOME.exists():
        print(f"Installing pyspark {SPARK_VERSION}", flush=True)
        pip = (sys.executable, "-m", "pip", "install", "--quiet", "--no-deps", "--no-compile")
        run(*pip, f"--target={SPARK_HOME.parent}", f"pyspark=={SPARK_VERSION}")
    if archive.exists() and archive.stat().st_mtime > _ENTRY_POINT.stat().st_mtime:
        return
    print("Building Spark's image", flush=True)
    java = Path(shutil.which("java")).resolve().parents[1]
    shutil.copytree(java, scratch / "java", ignore=_not_needed_to_run)
    builder.extend(
        SPARK,
        base,
        {"/opt/java": scratch / "java", "/opt/spark": SPARK_HOME, "/opt/": _ENTRY_POINT},
        "--env=JAVA_HOME=/opt/java",
        f"--env=JAVA_TOOL_OPTIONS={JAVA_OPTIONS}",
        "--env=SPARK_HOME=/opt/spark",
        "--user=65534",  # nobody, since Hadoop's library needs a user with a name
        "--workingdir=/tmp",
        f'--entrypoint=["/opt/{_ENTRY_POINT.name}"]',
    )
    unfinished = archive.with_suffix(".unfinished.tar")
    builder.save(SPARK, unfinished)
    unfinished.rename(archive)


def _not_needed_to_run(folder, names):
    """Debian's Java links to its config, which is copied, and to packages that may be absent."""
    return [name for name in names if name in ("docs", "jmods") or not Path(folder, name).exists()]
