"""What a simulated pod does. No container runs, so a bound pod is Running until it is stopped.

A pod whose one container runs `sleep N` succeeds after N seconds. Annotations that begin with
`sandbox.gang-reconciler/` say more: see `Script`. A bad value fails the pod with the reason
InvalidSandboxAnnotation.
"""

from typing import Annotated

from pydantic import BaseModel, ConfigDict, Field
from pydantic import Json as JsonText

from reconciler.model.json import Json
from reconciler.sandbox.objects import annotations_of, name_of, uid_of

RUN_SECONDS = "sandbox.gang-reconciler/run-seconds"
STOP_SECONDS = "sandbox.gang-reconciler/stop-seconds"
EXECUTORS = "sandbox.gang-reconciler/executors"

Seconds = Annotated[float, Field(ge=0, allow_inf_nan=False)]


class Executors(BaseModel):
    """The pods that a Spark driver would create."""

    model_config = ConfigDict(extra="forbid")

    count: int = Field(ge=0, le=10_000)
    after_seconds: Seconds = Field(default=0, alias="afterSeconds")
    metadata: Json = {}
    spec: Json

    def pods(self, driver: Json) -> list[Json]:
        owner = {
            "apiVersion": "v1",
            "kind": "Pod",
            "name": name_of(driver),
            "uid": uid_of(driver),
            "controller": True,
        }
        return [
            {
                "apiVersion": "v1",
                "kind": "Pod",
                "metadata": self.metadata
                | {"name": f"{name_of(driver)}-exec-{number}", "ownerReferences": [owner]},
                "spec": self.spec,
            }
            for number in range(1, self.count + 1)
        ]


class Script(BaseModel):
    run_seconds: Seconds | None = Field(default=None, alias=RUN_SECONDS)
    """The pod succeeds after this long, counted from when it has made its executors."""
    stop_seconds: Seconds = Field(default=0.1, alias=STOP_SECONDS)
    """A deleted or expired pod keeps its node this long, at most for its grace period."""
    executors: JsonText[Executors] | None = Field(default=None, alias=EXECUTORS)

    @classmethod
    def of(cls, pod: Json) -> "Script":
        commands = [[*c.get("command", ()), *c.get("args", ())] for c in pod["spec"]["containers"]]
        match commands:
            case [["sleep", seconds]] if seconds.isdecimal():
                return cls.model_validate({RUN_SECONDS: seconds, **annotations_of(pod)})
        return cls.model_validate(annotations_of(pod))
