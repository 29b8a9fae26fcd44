"""The list of a plain module is an argument."""

from accelerate import infer_auto_device_map
from torch import nn


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.up = nn.Linear(4, 4)
        self.down = nn.Linear(4, 4)

    def forward(self, x):
        return x + self.down(self.up(x))


class Net(nn.Module):
    def __init__(self, config):
        super().__init__()
        self.layers = nn.ModuleList([Block() for _ in range(2)])

    def forward(self, x):
        for layer in self.layers:
            x = layer(x)
        return x


def place(net):
    return infer_auto_device_map(net, no_split_module_classes=["Block"])
