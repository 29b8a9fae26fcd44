"""Makes a model run under any device map, by moving tensors at the moment that they meet.

Each module imports only those before it:

- `offloaded` reads the weights that accelerate has taken away;
- `sides` and `links` keep a tensor and its copy one value;
- `threads` knows what each thread is running;
- `copies` moves the arguments and the result of a call;
- `operands` brings the operands of each operation together;
- `calls` runs a module's code, with or without `operands`;
- `install` finds the modules that the map cuts, and wraps their methods.
"""

from .install import bridge

__all__ = ["bridge"]
