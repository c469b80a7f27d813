"""What the image test needs of its host, and where it keeps its files."""

import os
from pathlib import Path

from release import images
from release.tools import ROOT, Failed

BUILT = ROOT / "build/image"
LOGS = BUILT / "logs"
CNI_PLUGINS = Path("/usr/lib/cni")
CGROUPS = Path("/sys/fs/cgroup")
REPOSITORY = "localhost/gang-reconciler"
SLEEPER = "localhost/sleeper:1"  # the pause image, the placeholders' and every workload's
SPARK_VERSION = "4.1.4"
SPARK = f"localhost/spark:{SPARK_VERSION}"
SPARK_HOME = BUILT / f"spark-{SPARK_VERSION}/pyspark"
ARCHIVES = {
    SPARK: BUILT / f"spark-{SPARK_VERSION}.tar",
    SLEEPER: BUILT / "sleeper.tar",
    f"{REPOSITORY}:previous": BUILT / "previous.tar",
    f"{REPOSITORY}:current": BUILT / "current.tar",
}
_PROGRAMS = {
    "busybox": "busybox-static",
    "containerd": "containerd",
    "ip": "iproute2",
    "iptables": "iptables",
    "java": "openjdk-17-jre-headless",
    "prometheus": "prometheus",
    "runc": "runc",
    os.fspath(CNI_PLUGINS / "bridge"): "containernetworking-plugins",
}


def check_host():
    images.check_host(images.PROGRAMS | _PROGRAMS)
    if not (CGROUPS / "memory/cgroup.procs").exists():
        raise Failed(
            "The image test nests its containers under cgroup v1, and this host has only v2. "
            "Use a virtual machine booted with systemd.unified_cgroup_hierarchy=0."
        )
