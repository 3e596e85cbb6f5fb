"""Lightning, under whichever of its two names the program has imported.

Importing the other one too would send Lightning's messages to that one's logger.
"""

import sys
from importlib import import_module
from typing import TYPE_CHECKING

__all__ = ["Callback", "CombinedLoader"]

if TYPE_CHECKING:
    from lightning.pytorch import Callback
    from lightning.pytorch.utilities import CombinedLoader
else:
    _NAMES = ["lightning.pytorch", "pytorch_lightning"]
    _packages = [import_module(name) for name in [name for name in _NAMES if name in sys.modules] or _NAMES[:1]]
    CombinedLoader = _packages[0].utilities.CombinedLoader

    class Callback(*(package.Callback for package in _packages)):
        """A callback to each of them."""
