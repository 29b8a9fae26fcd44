"""A mock with the layout of diffusers."""

from .models import ToyUnet as ToyUnet
