"""einops needs its operands together, and keeps their device."""

from einops import einsum, rearrange
from torch import nn
from transformers import PreTrainedModel


class Net(PreTrainedModel):
    _no_split_modules = []

    def __init__(self, config):
        super().__init__(config)
        self.a = nn.Linear(4, 4)
        self.b = nn.Linear(4, 4)

    def forward(self, x):
        y = rearrange(self.a(x), "a b -> b a")
        return einsum(y, self.b(x), "a b, b c -> a c")  # finding: [exposed_join]
