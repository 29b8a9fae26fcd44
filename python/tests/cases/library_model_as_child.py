"""The same by an attribute, and a model of diffusers."""

import transformers
from diffusers import ToyUnet
from transformers import PreTrainedModel


class Net(PreTrainedModel):
    _no_split_modules = ["Block"]

    def __init__(self, config):
        super().__init__(config)
        self.text = transformers.ToyModel(config)
        self.image = ToyUnet()

    def forward(self, x):
        return self.image(self.text(x))
