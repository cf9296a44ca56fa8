"""Fast multi-agent reinforcement learning on PettingZoo environments."""

import lazy_loader

# Torch takes seconds to import, which `marl --help` and worker processes must not pay.
# The public names are listed in __init__.pyi.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
