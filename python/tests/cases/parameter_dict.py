"""A dict of parameters."""

import torch
from torch import nn
from transformers import PreTrainedModel


class Net(PreTrainedModel):
    _no_split_modules = []

    def __init__(self, config):
        super().__init__(config)
        self.a = nn.Linear(4, 4)
        self.b = nn.Linear(4, 4)
        self.scales = nn.ParameterDict({"text": nn.Parameter(torch.ones(4))})

    def forward(self, x):
        return self.b(x) * self.scales["text"]  # finding: [exposed_join]
