"""A child that `__init__` does not make."""

from torch import nn
from transformers import PreTrainedModel


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.up = nn.Linear(4, 4)
        self.down = nn.Linear(4, 4)

    def forward(self, x):
        return x + self.down(self.up(x))


class Net(PreTrainedModel):
    _no_split_modules = []

    def __init__(self, config):
        super().__init__(config)
        self.embed = nn.Embedding(4, 4)

    def forward(self, x):
        return self.block(self.embed(x))  # finding: [unseen_child]

    def setup(self):
        self.block = Block()
