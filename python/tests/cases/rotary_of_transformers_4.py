"""A function from a table of the library is no child."""

from torch import nn
from transformers import PreTrainedModel
from transformers.modeling_rope_utils import ROPE_INIT_FUNCTIONS


class Rotary(nn.Module):
    def __init__(self):
        super().__init__()
        self.init = ROPE_INIT_FUNCTIONS["default"]
        self.register_buffer("freq", self.init(), persistent=False)

    def forward(self, x):
        self.register_buffer("freq", self.init(x.device), persistent=False)
        return x * self.freq


class Net(PreTrainedModel):
    _no_split_modules = []

    def __init__(self, config):
        super().__init__(config)
        self.a = nn.Linear(4, 4)
        self.b = nn.Linear(4, 4)
        self.rotary = Rotary()

    def forward(self, x):
        return self.rotary(self.b(x))
