"""A model's own `generate`."""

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
        return self.b(self.a(x))

    def generate(self, x):
        return self(torch.cat([self.a(x), self.b(x)]))  # finding: [exposed_join]
