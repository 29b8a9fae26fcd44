"""The same norm with a weight does not."""

from torch import nn
from transformers import PreTrainedModel


class Out(nn.Module):
    def __init__(self, affine):
        super().__init__()
        self.scale = nn.Linear(4, 4)
        self.norm = nn.LayerNorm(4, elementwise_affine=affine)

    def forward(self, x):
        return self.norm(x) * self.scale(x)  # finding: [exposed_join]


class Net(PreTrainedModel):
    _no_split_modules = []

    def __init__(self, config):
        super().__init__(config)
        self.a = nn.Linear(4, 4)
        self.b = nn.Linear(4, 4)
        self.out = Out(affine=True)

    def forward(self, x):
        return self.out(self.b(x))
