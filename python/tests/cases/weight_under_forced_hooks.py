"""transformers' decorator brings the weight in."""

from torch import nn
from transformers import PreTrainedModel
from transformers.integrations.accelerate import force_accelerate_hooks


class Net(PreTrainedModel):
    _no_split_modules = []

    def __init__(self, config):
        super().__init__(config)
        self.a = nn.Linear(4, 4)
        self.b = nn.Linear(4, 4)

    @force_accelerate_hooks("b")
    def forward(self, x):
        return nn.functional.linear(x.to(self.b.weight.device), self.b.weight)
