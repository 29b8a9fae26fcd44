"""A `Sequential` under another name."""

from torch import nn
from transformers import PreTrainedModel


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.up = nn.Linear(4, 4)
        self.down = nn.Linear(4, 4)

    def forward(self, x):
        return x + self.down(self.up(x))  # finding: [exposed_join]


class Chain(nn.Sequential):
    pass


class Net(PreTrainedModel):
    _no_split_modules = []

    def __init__(self, config):
        super().__init__(config)
        self.layers = Chain(Block(), Block())

    def forward(self, x):
        return self.layers(x)
