"""A tensor that is kept outside the model is not followed to where it is read."""

from torch import nn
from transformers import PreTrainedModel

SKIPS = []
TABLE = {}
LAST = None


class Shared:
    last = None


class Net(PreTrainedModel):
    _no_split_modules = []

    def __init__(self, config):
        super().__init__(config)
        self.a = nn.Linear(4, 4)
        self.b = nn.Linear(4, 4)

    def forward(self, x):
        global LAST
        y = self.a(x)
        SKIPS.append(y)  # finding: [unseen_child]
        TABLE["y"] = y  # finding: [unseen_child]
        Shared.last = y  # finding: [unseen_child]
        LAST = y  # finding: [unseen_child]
        TABLE["rows"] = y.shape[0]
        return self.b(y) + SKIPS.pop()  # finding: [unseen_child]
