"""Names the line of a model's code at which two devices meet."""

import inspect
import linecache
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from types import FrameType

from torch import nn

_NOT_THE_MODELS = {"torch", "accelerate", __name__.partition(".")[0]}


@dataclass(frozen=True)
class Join:
    """An operation whose operands are on several devices."""

    file: str
    line: int
    # That line's text.
    source: str
    # The module whose method it is in, by its name in the model and by its class.
    module: str
    class_name: str
    operation: str
    # Such as ("GPU 0", "GPU 1"), or ("an offloaded weight",).
    devices: tuple[str, ...]

    def __str__(self) -> str:
        return (
            f"{self.file}:{self.line}: `{self.operation}` in {self.class_name} "
            f"is given {' and '.join(self.devices)}: {self.source}"
        )


def _frames() -> Iterator[FrameType]:
    frame = inspect.currentframe()
    while frame := frame and frame.f_back:
        if frame.f_globals.get("__name__", "").partition(".")[0] not in _NOT_THE_MODELS:
            yield frame


class Joins:
    """The first join of each line, for each class that runs it."""

    def __init__(self, model: nn.Module) -> None:
        self.model = model
        self.names = {id(module): name for name, module in model.named_modules()}
        self.by_line: dict[tuple[str, int, str], Join] = {}

    def _owner(self, frame: FrameType) -> nn.Module | None:
        """The module whose method this is. A decorator has a `self` too, but is no method of it."""
        owner = frame.f_locals.get("self")
        is_method = id(owner) in self.names and hasattr(
            type(owner), frame.f_code.co_name
        )
        return owner if is_method else None

    def add(self, operation: str, devices: Iterable[str]) -> None:
        frames = list(_frames())
        frame = next((it for it in frames if self._owner(it) is not None), frames[0])
        owner = self._owner(frame)
        owner = self.model if owner is None else owner
        file, line = frame.f_code.co_filename, frame.f_lineno
        source = linecache.getline(file, line).strip()
        name, class_name = self.names[id(owner)], type(owner).__name__
        join = Join(file, line, source, name, class_name, operation, tuple(devices))
        self.by_line.setdefault((file, line, class_name), join)

    def found(self) -> list[Join]:
        return list(self.by_line.values())
