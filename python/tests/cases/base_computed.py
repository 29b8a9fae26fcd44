"""A base that a function gives."""

from absent import base_for
from torch import nn


class Net(base_for("llama")):  # finding: [unseen_child]
    def __init__(self, config):
        super().__init__(config)
        self.a = nn.Linear(4, 4)
        self.b = nn.Linear(4, 4)

    def forward(self, x):
        return self.a(x)
