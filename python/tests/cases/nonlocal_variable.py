"""A local function that sets a variable around it."""

from torch import nn
from transformers import PreTrainedModel


class Net(PreTrainedModel):
    _no_split_modules = []

    def __init__(self, config):
        super().__init__(config)
        self.a = nn.Linear(4, 4)
        self.b = nn.Linear(4, 4)

    def forward(self, x):
        def step():
            nonlocal y
            y = self.b(y)

        y = self.a(x)
        step()
        return x + y  # finding: [exposed_join]
