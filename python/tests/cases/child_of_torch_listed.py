"""torch's own transformer layer can be listed."""

from torch import nn
from transformers import PreTrainedModel


class Net(PreTrainedModel):
    _no_split_modules = ["TransformerEncoderLayer"]

    def __init__(self, config):
        super().__init__(config)
        self.encoder = nn.TransformerEncoder(nn.TransformerEncoderLayer(4, 1), 2)

    def forward(self, x):
        return self.encoder(x)
