"""The built-in methods. Each module here, apart from `parts`, defines one Learner and gives it its name."""

from pkgutil import iter_modules

# Listed without importing them, since a mistyped name should be refused before torch has loaded.
BUILT_IN = tuple(module.name for module in iter_modules(__path__) if module.name != "parts")
