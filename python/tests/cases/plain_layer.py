"""A layer by itself is not called clean."""

from torch import nn


class Block(nn.Module):  # finding: [missing_list]
    def __init__(self):
        super().__init__()
        self.up = nn.Linear(4, 4)
        self.down = nn.Linear(4, 4)

    def forward(self, x):
        return x + self.down(self.up(x))
