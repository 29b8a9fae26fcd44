"""A decorator that cannot be seen."""

from absent import traced
from torch import nn
from transformers import PreTrainedModel


class Net(PreTrainedModel):
    _no_split_modules = []

    def __init__(self, config):
        super().__init__(config)
        self.a = nn.Linear(4, 4)
        self.b = nn.Linear(4, 4)

    @traced  # finding: [unseen_child]
    def forward(self, x):
        return self.b(self.a(x))
