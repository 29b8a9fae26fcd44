"""Two entries of a `ModuleDict` meet."""

from torch import nn
from transformers import PreTrainedModel


class Net(PreTrainedModel):
    _no_split_modules = []

    def __init__(self, config):
        super().__init__(config)
        self.a = nn.Linear(4, 4)
        self.b = nn.Linear(4, 4)
        self.core = nn.ModuleDict(dict(one=nn.Linear(4, 4), two=nn.Linear(4, 4)))

    def forward(self, x):
        return self.core.one(x) + self.core["two"](x)  # finding: [exposed_join]
