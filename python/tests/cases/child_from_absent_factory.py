"""A class whose children are all unknown may still be cut."""

from absent import make_mlp
from torch import nn
from transformers import PreTrainedModel


class Layer(nn.Module):
    def __init__(self):
        super().__init__()
        self.mlp = make_mlp(4)

    def forward(self, x):
        return x + self.mlp(x)  # finding: [unseen_child]


class Net(PreTrainedModel):
    _no_split_modules = []

    def __init__(self, config):
        super().__init__(config)
        self.layers = nn.ModuleList([Layer() for _ in range(2)])

    def forward(self, x):
        for layer in self.layers:
            x = layer(x)
        return x
