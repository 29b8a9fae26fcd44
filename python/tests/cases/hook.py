"""A hook can join anything."""

from torch import nn
from transformers import PreTrainedModel


class Net(PreTrainedModel):
    _no_split_modules = []

    def __init__(self, config):
        super().__init__(config)
        self.a = nn.Linear(4, 4)
        self.b = nn.Linear(4, 4)
        self.b.register_forward_hook(  # finding: [unseen_child]
            lambda _, inputs, out: out + self.a.bias
        )

    def forward(self, x):
        return self.b(self.a(x))
