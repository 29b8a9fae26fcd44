"""A model that is defined in a function."""

from torch import nn
from transformers import PreTrainedModel


def build(config):
    class Net(PreTrainedModel):
        _no_split_modules = []

        def __init__(self, config):
            super().__init__(config)
            self.a = nn.Linear(4, 4)
            self.b = nn.Linear(4, 4)

        def forward(self, x):
            return self.a(x) + self.b(x)  # finding: [exposed_join]

    return Net(config)
