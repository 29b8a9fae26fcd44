"""A function of `operator`."""

import functools
import operator

from torch import nn
from transformers import PreTrainedModel


class Net(PreTrainedModel):
    _no_split_modules = []

    def __init__(self, config):
        super().__init__(config)
        self.a = nn.Linear(4, 4)
        self.b = nn.Linear(4, 4)

    def forward(self, x):
        return functools.reduce(  # finding: [exposed_join]
            operator.add, [self.a(x), self.b(x)]
        )
