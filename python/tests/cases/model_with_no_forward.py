"""A model that is used through other methods."""

from torch import nn
from transformers import PreTrainedModel


class Net(PreTrainedModel):  # finding: [unseen_child]
    _no_split_modules = []

    def __init__(self, config):
        super().__init__(config)
        self.a = nn.Linear(4, 4)
        self.b = nn.Linear(4, 4)

    def encode(self, x):
        return self.a(x) + self.b(x)
