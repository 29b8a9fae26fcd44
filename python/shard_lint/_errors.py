"""The errors of planning."""

from __future__ import annotations

from typing import Any, final


class PlanError(ValueError):
    """A model cannot be described or planned. The message names the cause and the fix."""


@final
class Remedy(str):
    """A change with which the model fits. As a string it is a line of advice.

    Attributes:
        kind: "larger_gpus", "more_gpus", "more_host_memory", "offload", "less_work" or "no_headroom".
        details: Its figures. The first four kinds have the budget in `bytes`, beside `gpus`, `count`, nothing and
            `to` in turn. "less_work" has a `batch` and a `length`, of which each that is not `None` is enough.
    """

    kind: str
    details: dict[str, Any]

    def __new__(cls, text: str, kind: str = "other", **details: Any) -> Remedy:
        remedy = super().__new__(cls, text)
        remedy.kind, remedy.details = kind, details
        return remedy


class DoesNotFit(PlanError):
    """The model and its workload do not fit the memory.

    Attributes:
        cause: What is needed, and what is there.
        remedies: Changes that the planner has tried, each of which is enough by itself.
        device: The device that lacks the most room: a GPU's number, "cpu" or "disk".
        needs: The bytes that it needs, with its headroom.
        has: Its budget in bytes.
    """

    def __init__(
        self,
        cause: str,
        remedies: tuple[Remedy, ...] = (),
        device: int | str | None = None,
        needs: int = 0,
        has: int = 0,
    ) -> None:
        super().__init__(cause, remedies)
        self.cause, self.remedies = cause, remedies
        self.device, self.needs, self.has = device, needs, has

    def __str__(self) -> str:
        heading = "\nit would fit with any of:" if self.remedies else ""
        return "\n  ".join([self.cause + heading, *self.remedies])
