"""What the bridge knows of the code that a thread is running."""

import threading

import torch
from torch import nn

from .links import Link


class _Thread(threading.local):
    def __init__(self) -> None:
        # The modules whose code is being bridged, the outermost first.
        self.running: list[nn.Module] = []
        # The device of the whole module whose code is running.
        self.device: torch.device | None = None
        # The copies that have outlived the calls that they were made for.
        self.links: list[Link] = []

    def is_outermost(self) -> bool:
        """Whether the code that is running is the user's, and not the model's."""
        return self.device is None and not self.running


thread = _Thread()
