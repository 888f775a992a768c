"""One module for each kind of head, with the `GAINS` of its last layers. They are found by being here.

A gain is the size that a layer's outputs are given, for the weights whose keys match a pattern. Others get 1.
"""

import pkgutil
import re
from collections.abc import Iterable
from importlib import import_module


def gains_of(keys: Iterable[str]) -> dict[str, float]:
    modules = [import_module(f"{__name__}.{item.name}") for item in pkgutil.iter_modules(__path__)]
    patterns = {pattern: gain for module in modules for pattern, gain in module.GAINS.items()}
    return {key: gain for key in keys for pattern, gain in patterns.items() if re.search(pattern, key)}
