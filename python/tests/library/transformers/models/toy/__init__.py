from .modeling_toy import *
