"""Stand-ins for the controllers of workloads, on virtual time.

Each takes an eviction, a suspension and an ending as its real program does, with the least
forgiving policy that the kind has: no retries. `retries_spent` counts what it would have charged.
"""

from tests.support.job_controllers.base import (
    FINALIZER,
    GANG,
    INDEX,
    Controller,
    is_going,
    is_live,
    job_named,
    pods_of,
    running,
)
from tests.support.job_controllers.batch import Job, JobSet, TrainJob
from tests.support.job_controllers.kubeflow import MPIJob, PyTorchJob, TFJob
from tests.support.job_controllers.ray import RayCluster, RayJob
from tests.support.job_controllers.services import Deployment, LeaderWorkerSet
from tests.support.job_controllers.spark import SparkApplication
from tests.support.job_controllers.volcano import VolcanoJob

__all__ = [
    "BATCH_KINDS",
    "FINALIZER",
    "GANG",
    "INDEX",
    "Controller",
    "Deployment",
    "Job",
    "JobSet",
    "LeaderWorkerSet",
    "MPIJob",
    "PyTorchJob",
    "RayCluster",
    "RayJob",
    "SparkApplication",
    "TFJob",
    "TrainJob",
    "VolcanoJob",
    "is_going",
    "is_live",
    "job_named",
    "pods_of",
    "running",
]

BATCH_KINDS = (Job, JobSet, TrainJob, PyTorchJob, MPIJob, RayJob, SparkApplication, VolcanoJob)
