"""Labels that come by keyword."""

from torch import nn
from transformers import PreTrainedModel


class Net(PreTrainedModel):
    _no_split_modules = []

    def __init__(self, config):
        super().__init__(config)
        self.a = nn.Linear(4, 4)
        self.b = nn.Linear(4, 4)

    def forward(self, x, **kwargs):
        return nn.functional.cross_entropy(  # finding: [exposed_join]
            self.b(x), kwargs["labels"]
        )
