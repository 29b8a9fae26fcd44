"""A value that may be a weight."""

from absent import make_table
from torch import nn
from transformers import PreTrainedModel


class Net(PreTrainedModel):
    _no_split_modules = []

    def __init__(self, config):
        super().__init__(config)
        self.a = nn.Linear(4, 4)
        self.b = nn.Linear(4, 4)
        self.table = make_table(4)

    def forward(self, x):
        return self.b(x) * self.table  # finding: [unseen_child]
