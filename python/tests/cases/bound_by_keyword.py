"""A bound that is a tensor."""

from torch import nn
from transformers import PreTrainedModel


class Net(PreTrainedModel):
    _no_split_modules = []

    def __init__(self, config):
        super().__init__(config)
        self.a = nn.Linear(4, 4)
        self.b = nn.Linear(4, 4)

    def forward(self, x):
        return self.a(x).clamp(min=self.b(x))  # finding: [exposed_join]
