"""An object that keeps a tensor."""

from torch import nn
from transformers import PreTrainedModel


class Adder:
    def __init__(self, first):
        self.first = first

    def add(self, second):
        return self.first + second


class Net(PreTrainedModel):
    _no_split_modules = []

    def __init__(self, config):
        super().__init__(config)
        self.a = nn.Linear(4, 4)
        self.b = nn.Linear(4, 4)

    def forward(self, x):
        return Adder(self.a(x)).add(self.b(x))  # finding: [exposed_join]
