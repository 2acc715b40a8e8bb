"""Values that a caller has set in a method's modules, as in `config.LR = 0.1`. No other import has them."""

import sys
from collections.abc import Callable, Mapping
from types import ModuleType

from instaparam_core.likeness import differing
from sweep.messages import listed


def unlike_the_loaded(held: Mapping[str, ModuleType]) -> set[str]:
    """Where modules differ from those that have been imported in their place."""
    return {
        f"{name}.{attribute}"
        for name, module in held.items()
        if name in sys.modules
        for attribute in differing(vars(sys.modules[name]), vars(module))
    }


def warn_of_values(names: set[str], warn: Callable[[str], None]) -> None:
    if names:
        warn(
            f"{listed(sorted(names))} in this process is not what importing the file gives, and runs get "
            "the latter. To change a value, make it a parameter or edit the file."
        )
