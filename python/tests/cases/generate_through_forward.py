"""The root's hook brings the result of `forward` back."""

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
        x = torch.cat([x, self(x)])
        return torch.cat([x, super().generate(x)])
