"""The errors of planning."""


class PlanError(ValueError):
    """A model cannot be described or planned. The message names the cause and the fix."""


class DoesNotFit(PlanError):
    """The model and its workload do not fit the memory.

    Attributes:
        remedies: Changes that the planner has tried, each of which is enough by itself.
    """

    def __init__(self, message: str, remedies: tuple[str, ...] = ()) -> None:
        super().__init__(message)
        self.remedies = remedies
