"""torch's own transformer layer has children, and is cut unless listed."""

from torch import nn
from transformers import PreTrainedModel


class Net(PreTrainedModel):
    _no_split_modules = []

    def __init__(self, config):
        super().__init__(config)
        self.layers = nn.ModuleList(
            [nn.TransformerEncoderLayer(4, 1) for _ in range(2)]
        )

    def forward(self, x):
        for layer in self.layers:
            x = layer(x)  # finding: [exposed_join]
        return x
