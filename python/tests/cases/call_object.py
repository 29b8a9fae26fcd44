"""An object that is given the module."""

from torch import nn
from transformers import PreTrainedModel


class Processor:
    def __call__(self, net, x):
        return net.a(x) * net.b(x)


class Net(PreTrainedModel):
    _no_split_modules = []

    def __init__(self, config):
        super().__init__(config)
        self.a = nn.Linear(4, 4)
        self.b = nn.Linear(4, 4)
        self.processor = Processor()

    def forward(self, x):
        return self.processor(self, x)  # finding: [exposed_join]
