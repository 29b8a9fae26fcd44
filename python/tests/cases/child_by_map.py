"""A list that is not followed."""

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
        self.layers = nn.ModuleList(  # finding: [unseen_child]
            map(lambda _: Block(), range(2))
        )

    def forward(self, x):
        for layer in self.layers:
            x = layer(x)
        return x
