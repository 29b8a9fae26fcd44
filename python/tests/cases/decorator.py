"""A decorator that joins."""

from torch import nn
from transformers import PreTrainedModel


def with_residual(forward):
    def wrapper(self, x):
        return x + forward(self, x)

    return wrapper


class Net(PreTrainedModel):
    _no_split_modules = []

    def __init__(self, config):
        super().__init__(config)
        self.a = nn.Linear(4, 4)
        self.b = nn.Linear(4, 4)

    @with_residual
    def forward(self, x):  # finding: [exposed_join]
        return self.b(self.a(x))
