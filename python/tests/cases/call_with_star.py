"""Arguments that are spread."""

from torch import nn
from transformers import PreTrainedModel


def add(one, other):
    return one + other


class Net(PreTrainedModel):
    _no_split_modules = []

    def __init__(self, config):
        super().__init__(config)
        self.a = nn.Linear(4, 4)
        self.b = nn.Linear(4, 4)
        self.heads = nn.ModuleList([nn.Linear(4, 4) for _ in range(2)])

    def forward(self, x):
        return add(*[layer(x) for layer in self.heads])  # finding: [exposed_join]
