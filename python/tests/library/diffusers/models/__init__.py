from torch import nn

from .modeling_utils import ModelMixin


class ToyUnet(ModelMixin):
    def __init__(self):
        super().__init__()
        self.conv = nn.Conv2d(4, 4, 1)

    def forward(self, x):
        return self.conv(x)
