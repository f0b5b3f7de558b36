"""Fast classical machine learning for raw tables."""

import lazy_loader

# The names are listed in `__init__.pyi`. Each is imported when first used, so a program pays only for its own.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
