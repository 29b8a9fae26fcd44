"""Children with no weights go with the child before them."""

import torch
from torch import nn
from transformers import PreTrainedModel


class Norm(nn.Module):
    def __init__(self, affine=False):
        super().__init__()
        self.weight = nn.Parameter(torch.ones(4)) if affine else None

    def forward(self, x):
        return x if self.weight is None else x * self.weight


class Net(PreTrainedModel):
    _no_split_modules = []

    def __init__(self, config):
        super().__init__(config)
        self.a = nn.Linear(4, 4)
        self.b = nn.Linear(4, 4)
        self.acts = nn.Sequential(nn.ReLU(), nn.Dropout())
        self.norm = nn.InstanceNorm1d(4)
        self.own = Norm()

    def forward(self, x):
        y = self.b(x)
        return y + self.acts(y) + self.norm(y) + self.own(y)
