"""Splits a transformers or diffusers model over GPUs, with no edit to its source."""
