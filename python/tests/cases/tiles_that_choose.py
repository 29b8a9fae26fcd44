"""The data chooses anew in each call."""

import torch
from torch import nn
from transformers import PreTrainedModel


class Coder(nn.Module):
    def __init__(self):
        super().__init__()
        self.first = nn.Linear(4, 4)
        self.second = nn.Linear(4, 4)

    def forward(self, x):
        x = self.first(x)
        if x.sum() > 0:
            x = self.second(x)
        return x


class Net(PreTrainedModel):
    _no_split_modules = []

    def __init__(self, config):
        super().__init__(config)
        self.a = nn.Linear(4, 4)
        self.b = nn.Linear(4, 4)
        self.coder = Coder()

    def forward(self, x):
        return torch.cat(  # finding: [exposed_join]
            [self.coder(tile) for tile in x.split(1)]
        )
