"""A base that cannot be found, with no `forward` of its own."""

from absent import Backbone
from torch import nn


class Net(Backbone):  # finding: [unseen_child]
    def __init__(self):
        super().__init__()
        self.head = nn.Linear(4, 4)
