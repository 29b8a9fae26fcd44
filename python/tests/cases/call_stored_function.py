"""A function of torch that is an attribute."""

import torch
from torch import nn
from transformers import PreTrainedModel


class Net(PreTrainedModel):
    _no_split_modules = []

    def __init__(self, config):
        super().__init__(config)
        self.a = nn.Linear(4, 4)
        self.b = nn.Linear(4, 4)
        self.mix = torch.maximum
        self.act = nn.functional.gelu

    def forward(self, x):
        return self.mix(self.a(x), self.act(self.b(x)))  # finding: [exposed_join]
