"""What a simulated pod does, as its annotations tell it."""

from typing import Annotated

from pydantic import BaseModel, ConfigDict, Field
from pydantic import Json as JsonText

from reconciler.model.json import Json
from reconciler.sandbox.objects import name_of, uid_of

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
    stop_seconds: Seconds = Field(default=0.1, alias=STOP_SECONDS)
    executors: JsonText[Executors] | None = Field(default=None, alias=EXECUTORS)
