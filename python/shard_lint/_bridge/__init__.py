"""Makes a model run under any device map, by moving tensors at the moment that they meet.

`install` finds the modules that the map cuts, and wraps their methods with `calls`. While such a method runs, `operands`
brings the operands of each operation together. `copies` does the moving, and `offloaded` reads the weights that
accelerate has taken away.
"""

from .install import bridge

__all__ = ["bridge"]
