from .toy import *
