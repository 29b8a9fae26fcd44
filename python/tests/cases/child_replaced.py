"""A grandchild that is replaced from outside its class."""

from torch import nn
from transformers import PreTrainedModel


class Inner(nn.Module):
    def __init__(self):
        super().__init__()
        self.mlp = nn.Linear(4, 4)

    def forward(self, x):
        return self.mlp(x)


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
        self.inner = Inner()
        self.inner.mlp = Block()  # finding: [unseen_child]

    def forward(self, x):
        return self.inner(x)
