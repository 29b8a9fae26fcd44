"""A lambda that is an attribute."""

from torch import nn
from transformers import PreTrainedModel


class Net(PreTrainedModel):
    _no_split_modules = []

    def __init__(self, config):
        super().__init__(config)
        self.a = nn.Linear(4, 4)
        self.b = nn.Linear(4, 4)
        self.mix = lambda one, other: one + other

    def forward(self, x):
        return self.mix(self.a(x), self.b(x))  # finding: [exposed_join]
