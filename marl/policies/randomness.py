"""Seeds the global generators, from which a user's code may draw."""

import random
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
import torch
from numpy.random.mtrand import get_bit_generator, set_bit_generator

SEEDS = 2**32  # NumPy's global generator takes no more
_spare: list[np.random.MT19937] = []  # Changing NumPy's for one is far quicker than saving it.


@contextmanager
def seeded(seed: int | np.random.Generator) -> Iterator[None]:
    """Seeds those of torch, NumPy and Python, and afterwards leaves them as they were."""
    seed = int(seed.integers(SEEDS) if isinstance(seed, np.random.Generator) else seed % SEEDS)
    gpus = range(torch.cuda.device_count() if torch.cuda.is_initialized() else 0)
    python, numpy = random.getstate(), get_bit_generator()
    set_bit_generator(ours := _spare.pop() if _spare else np.random.MT19937())
    with torch.random.fork_rng(gpus):
        torch.default_generator.manual_seed(seed)
        for gpu in gpus:
            torch.cuda.default_generators[gpu].manual_seed(seed)
        random.seed(seed)
        np.random.seed(seed)
        try:
            yield
        finally:
            random.setstate(python)
            set_bit_generator(numpy)
            _spare.append(ours)
