"""The errors of planning."""


class PlanError(ValueError):
    """A model cannot be described or planned. The message names the cause and the fix."""


class DoesNotFit(PlanError):
    """The model and its workload do not fit the memory.

    Attributes:
        cause: What is needed, and what is there.
        remedies: Changes that the planner has tried, each of which is enough by itself.
    """

    def __init__(self, cause: str, remedies: tuple[str, ...] = ()) -> None:
        super().__init__(cause, remedies)
        self.cause, self.remedies = cause, remedies

    def __str__(self) -> str:
        heading = "\nit would fit with any of:" if self.remedies else ""
        return "\n  ".join([self.cause + heading, *self.remedies])
