"""A mock with the layout of transformers."""

from .models import *
