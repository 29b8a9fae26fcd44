"""Offload empties a weight inside a listed class too."""

from torch import nn
from transformers import PreTrainedModel


class Gate(nn.Module):
    def __init__(self):
        super().__init__()
        self.gate = nn.Linear(4, 4)

    def forward(self, x):
        return x @ self.gate.weight.T  # finding: [offloaded_weight]


class Net(PreTrainedModel):
    _no_split_modules = ["Gate"]

    def __init__(self, config):
        super().__init__(config)
        self.layers = nn.ModuleList([Gate(), Gate()])

    def forward(self, x):
        for layer in self.layers:
            x = layer(x)
        return x
