"""Speech recognition with word lattices and language-model rescoring."""

import lazy_loader

__version__ = "0.1.0"

# The public names are declared in __init__.pyi, where type checkers see them. Each is imported on
# first access, so that `import asrlm` loads neither Numba nor PyTorch.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
