"""A parameter that is read by a name that was computed."""

import torch
from torch import nn
from transformers import PreTrainedModel


class Net(PreTrainedModel):
    _no_split_modules = []

    def __init__(self, config):
        super().__init__(config)
        self.a = nn.Linear(4, 4)
        self.b = nn.Linear(4, 4)
        for i in range(2):
            self.register_parameter(f"scale{i}", nn.Parameter(torch.ones(4)))

    def forward(self, x):
        return self.b(x) * self.scale0  # finding: [exposed_join]
