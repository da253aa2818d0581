"""Build a classifier from noisy keyword searches, without annotators or test-set leaks."""

import lazy_loader

__version__ = "0.5.0"

# The names in __init__.pyi load on first use, so that `--help` and `status` never import torch.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
