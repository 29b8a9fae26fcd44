"""A model from the top of transformers is followed."""

import torch
from torch import nn
from transformers import ToyModel


class Net(ToyModel):
    def __init__(self, config):
        super().__init__(config)
        self.projector = nn.Linear(4, 4)

    def forward(self, ids, features):
        return torch.cat(  # finding: [exposed_join]
            [self.projector(features), self.embed(ids)]
        )
