"""Splits a transformers or diffusers model over GPUs, with no edit to its source."""

from ._bridge import bridge

__all__ = ["bridge"]
