"""A tensor that is bound by `partial`."""

import functools

import torch
from torch import nn
from transformers import PreTrainedModel


class Net(PreTrainedModel):
    _no_split_modules = []

    def __init__(self, config):
        super().__init__(config)
        self.a = nn.Linear(4, 4)
        self.b = nn.Linear(4, 4)

    def forward(self, x):
        add = functools.partial(torch.add, self.a(x))
        return add(self.b(x))  # finding: [exposed_join]
