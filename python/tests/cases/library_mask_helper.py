"""The installed mask helper says which of its arguments it moves."""

from torch import nn
from transformers import PreTrainedModel
from transformers.masking_utils import create_mask, create_moved_mask


class Net(PreTrainedModel):
    _no_split_modules = []

    def __init__(self, config):
        super().__init__(config)
        self.a = nn.Linear(4, 4)
        self.b = nn.Linear(4, 4)

    def forward(self, x, mask):
        y = self.b(x)
        mask = create_moved_mask(inputs_embeds=y, attention_mask=mask)
        y = y + mask
        mask = create_mask(inputs_embeds=y, attention_mask=x)
        return y + mask  # finding: [exposed_join]
