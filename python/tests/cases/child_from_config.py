"""What stands in a list of children may be one."""

from torch import nn
from transformers import PreTrainedModel


class Net(PreTrainedModel):
    _no_split_modules = []

    def __init__(self, config):
        super().__init__(config)
        self.a = nn.Linear(4, 4)
        self.b = nn.Linear(4, 4)
        self.c = nn.Sequential(nn.Linear(4, 4), config.factory.build())

    def forward(self, x):
        return self.c(x)  # finding: [unseen_child]
