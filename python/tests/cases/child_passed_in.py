"""A wrapper joins what it is given."""

from torch import nn
from transformers import PreTrainedModel


class Residual(nn.Module):
    def __init__(self, inner):
        super().__init__()
        self.inner = inner

    def forward(self, x):
        return x + self.inner(x)  # finding: [exposed_join]


class Net(PreTrainedModel):
    _no_split_modules = []

    def __init__(self, config):
        super().__init__(config)
        self.layers = nn.Sequential(*[Residual(nn.Linear(4, 4)) for _ in range(2)])

    def forward(self, x):
        return self.layers(x)
