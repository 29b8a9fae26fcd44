"""What is in a listed class does not matter."""

from absent import Norm, fused, make_mlp
from torch import nn
from transformers import PreTrainedModel


class Layer(nn.Module):
    def __init__(self):
        super().__init__()
        self.norm = Norm(4)
        self.mlp = make_mlp(4)

    def forward(self, x):
        return x + fused(self.mlp(self.norm(x)))


class Net(PreTrainedModel):
    _no_split_modules = ["Layer"]

    def __init__(self, config):
        super().__init__(config)
        self.layers = nn.ModuleList([Layer() for _ in range(2)])

    def forward(self, x):
        for layer in self.layers:
            x = layer(x)
        return x
