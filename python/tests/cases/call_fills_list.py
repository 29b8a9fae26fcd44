"""A function that adds to its caller's list."""

import torch
from torch import nn
from transformers import PreTrainedModel


def keep(results, result):
    results.append(result)


class Net(PreTrainedModel):
    _no_split_modules = []

    def __init__(self, config):
        super().__init__(config)
        self.a = nn.Linear(4, 4)
        self.b = nn.Linear(4, 4)

    def forward(self, x):
        results = [self.a(x)]
        keep(results, self.b(x))
        return torch.cat(results)  # finding: [exposed_join]
