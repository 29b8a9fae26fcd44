"""A `forward` that is assigned."""

from torch import nn
from transformers import PreTrainedModel


def run(self, x):
    return x + self.mlp(x)


class Layer(nn.Module):
    forward = run

    def __init__(self):
        super().__init__()
        self.mlp = nn.Linear(4, 4)


class Net(PreTrainedModel):
    _no_split_modules = []

    def __init__(self, config):
        super().__init__(config)
        self.layer = Layer()

    def forward(self, x):
        return self.layer(x)  # finding: [unseen_child]
