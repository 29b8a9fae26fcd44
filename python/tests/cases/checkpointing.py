"""`__call__` and `forward` are hooked as the module is."""

import functools

import torch
from torch import nn
from transformers import PreTrainedModel


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.up = nn.Linear(4, 4)
        self.down = nn.Linear(4, 4)

    def forward(self, x, mask, **kwargs):
        return x + self.down(self.up(x))


class Net(PreTrainedModel):
    _no_split_modules = ["Block"]

    def __init__(self, config):
        super().__init__(config)
        self.embed = nn.Embedding(4, 4)
        self.layers = nn.ModuleList([Block() for _ in range(2)])

    def forward(self, x, mask, **kwargs):
        x = self.embed(x)
        for layer in self.layers:
            x = self._gradient_checkpointing_func(layer.__call__, x, mask)
            x = self._gradient_checkpointing_func(
                functools.partial(layer.__call__, **kwargs), x, mask
            )
            x = torch.utils.checkpoint.checkpoint(
                layer.forward, x, mask, use_reentrant=False
            )
        return x
