"""A local function that adds to a list around it."""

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
        def keep(layer):
            results.append(layer(x))

        results = []
        keep(self.a)
        keep(self.b)
        return torch.cat(results)  # finding: [exposed_join]
