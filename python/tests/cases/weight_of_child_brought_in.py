"""accelerate brings the weight in."""

from accelerate.utils import align_module_device
from torch import nn
from transformers import PreTrainedModel


class Net(PreTrainedModel):
    _no_split_modules = []

    def __init__(self, config):
        super().__init__(config)
        self.a = nn.Linear(4, 4)
        self.b = nn.Linear(4, 4)

    def forward(self, x):
        with align_module_device(self.b):
            return nn.functional.linear(x.to(self.b.weight.device), self.b.weight)
