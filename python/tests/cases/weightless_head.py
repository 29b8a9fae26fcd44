"""A dropout that comes first may stay on the device before."""

from torch import nn
from transformers import PreTrainedModel


class Out(nn.Module):
    def __init__(self):
        super().__init__()
        self.drop = nn.Dropout()
        self.dense = nn.Linear(4, 4)

    def forward(self, x):
        return x + self.drop(self.dense(x))  # finding: [exposed_join]


class Net(PreTrainedModel):
    _no_split_modules = []

    def __init__(self, config):
        super().__init__(config)
        self.a = nn.Linear(4, 4)
        self.b = nn.Linear(4, 4)
        self.out = Out()

    def forward(self, x):
        return self.out(self.b(x))
