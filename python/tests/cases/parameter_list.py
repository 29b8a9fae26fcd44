"""A list of parameters is a child, so its holder is cut."""

import torch
from torch import nn
from transformers import PreTrainedModel


class Scale(nn.Module):
    def __init__(self):
        super().__init__()
        self.scales = nn.ParameterList([nn.Parameter(torch.ones(4))])

    def forward(self, x):
        return x * self.scales[0]  # finding: [exposed_join]


class Net(PreTrainedModel):
    _no_split_modules = []

    def __init__(self, config):
        super().__init__(config)
        self.a = nn.Linear(4, 4)
        self.b = nn.Linear(4, 4)
        self.scale = Scale()

    def forward(self, x):
        return self.scale(self.b(x))
