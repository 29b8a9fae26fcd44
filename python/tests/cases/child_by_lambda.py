"""A factory that is a lambda."""

from torch import nn
from transformers import PreTrainedModel


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.up = nn.Linear(4, 4)
        self.down = nn.Linear(4, 4)

    def forward(self, x):
        return x + self.down(self.up(x))  # finding: [exposed_join]


def repeated(count, make):
    return nn.Sequential(*[make() for _ in range(count)])


class Net(PreTrainedModel):
    _no_split_modules = []

    def __init__(self, config):
        super().__init__(config)
        self.layers = repeated(2, lambda: Block())

    def forward(self, x):
        return self.layers(x)
