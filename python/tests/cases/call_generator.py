"""A generator of results."""

from torch import nn
from transformers import PreTrainedModel


class Net(PreTrainedModel):
    _no_split_modules = []

    def __init__(self, config):
        super().__init__(config)
        self.a = nn.Linear(4, 4)
        self.b = nn.Linear(4, 4)

    def forward(self, x):
        return sum(self.results(x))  # finding: [exposed_join]

    def results(self, x):
        yield self.a(x)
        yield self.b(x)
