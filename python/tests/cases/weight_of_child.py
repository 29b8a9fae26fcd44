"""A parent computes with a child's weight."""

from torch import nn
from transformers import PreTrainedModel


class Net(PreTrainedModel):
    _no_split_modules = []

    def __init__(self, config):
        super().__init__(config)
        self.a = nn.Linear(4, 4)
        self.b = nn.Linear(4, 4)

    def forward(self, x):
        y = self.a(x).to(self.b.weight.device, self.b.weight.dtype)
        return nn.functional.linear(y, self.b.weight)  # finding: [offloaded_weight]
