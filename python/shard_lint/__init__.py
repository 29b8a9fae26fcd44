"""Splits a transformers or diffusers model over GPUs, with no edit to its source."""

from ._bridge import bridge
from ._bridge.offloaded import OffloadError
from ._check import Join, check

__all__ = ["Join", "OffloadError", "bridge", "check"]
