"""A child that is registered by keyword, and read from `_modules`."""

from torch import nn
from transformers import PreTrainedModel


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.up = nn.Linear(4, 4)
        self.down = nn.Linear(4, 4)

    def forward(self, x):
        return x + self.down(self.up(x))  # finding: [exposed_join]


class Net(PreTrainedModel):
    _no_split_modules = []

    def __init__(self, config):
        super().__init__(config)
        self.register_module(name="only", module=Block())

    def forward(self, x):
        for _, layer in self._modules.items():
            x = layer(x)
        return x
