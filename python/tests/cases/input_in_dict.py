"""Inputs that come in a dict."""

from torch import nn
from transformers import PreTrainedModel


class Net(PreTrainedModel):
    _no_split_modules = []

    def __init__(self, config):
        super().__init__(config)
        self.a = nn.Linear(4, 4)
        self.b = nn.Linear(4, 4)

    def forward(self, batch: dict):
        return self.b(batch["x"]) * batch["mask"]  # finding: [exposed_join]
