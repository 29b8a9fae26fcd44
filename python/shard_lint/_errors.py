"""The errors of planning."""

from __future__ import annotations

from typing import Any, final


class PlanError(ValueError):
    """A model cannot be described or planned. The message names the cause and the fix."""


@final
class Remedy(str):
    """A change with which the model fits. As a string it is a line of advice.

    Attributes:
        kind: One of the kinds below.
        details: The figures of that kind. `bytes` is the budget to give each device in question.

            - "larger_gpus" has `gpus`, which lists their numbers, and `bytes`.
            - "more_gpus" has `count` and `bytes`.
            - "more_host_memory" has `bytes`.
            - "offload" has `to`, which is "cpu" or "disk", and `bytes`.
            - "less_work" has `batch` and `length`. Either is enough, unless it is `None`.
            - "no_headroom" has none.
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
