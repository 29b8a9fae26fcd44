"""Results that are kept in the module."""

from torch import nn
from transformers import PreTrainedModel


class Net(PreTrainedModel):
    _no_split_modules = []

    def __init__(self, config):
        super().__init__(config)
        self.a = nn.Linear(4, 4)
        self.b = nn.Linear(4, 4)
        self.results = []
        self.named = {}

    def forward(self, x):
        self.results.append(self.a(x))
        self.named["b"] = self.b(x)
        return self.results[0] + self.named["b"]  # finding: [exposed_join]
