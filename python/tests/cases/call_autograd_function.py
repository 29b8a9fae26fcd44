"""A function of autograd."""

import torch
from torch import nn
from transformers import PreTrainedModel


class Add(torch.autograd.Function):
    @staticmethod
    def forward(ctx, one, other):
        return one + other


class Net(PreTrainedModel):
    _no_split_modules = []

    def __init__(self, config):
        super().__init__(config)
        self.a = nn.Linear(4, 4)
        self.b = nn.Linear(4, 4)

    def forward(self, x):
        return Add.apply(self.a(x), self.b(x))  # finding: [exposed_join]
