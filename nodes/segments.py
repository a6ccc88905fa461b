"""Finding where samples change, at the speed of vector instructions.

A loop that stops early is never vectorised. So kernels flag every sample in one pass, and then visit the few flags.
"""

import numpy as np

from engine.arrays import Codes, Floats, Ints
from nodes.jit import kernel


@kernel
def no_flags(n: int) -> Codes:
    """Room for `n` flags of 0 or 1, in whole words."""
    return np.zeros(n // 8 * 8 + 8, np.int8)


@kernel
def holes(t_s: Floats, max_gap_s: float) -> Codes:
    """Flags the samples that follow a longer interval. Counting them is quicker, and mostly finds none."""
    flags, count = no_flags(len(t_s)), 0
    for i in range(len(t_s) - 1):
        count += t_s[i + 1] - t_s[i] > max_gap_s
    for i in range(len(t_s) - 1 if count else 0):
        flags[i + 1] = t_s[i + 1] - t_s[i] > max_gap_s
    return flags


@kernel
def flagged(flags: Codes, n: int) -> Ints:
    """Where `flags`, from `no_flags(n)`, are set; and last `n`."""
    words, count = flags.view(np.int64), 0
    places = np.empty(len(flags) + 1, np.int64)
    for word in range(len(words)):
        if words[word]:
            for i in range(8 * word, 8 * word + 8):
                places[count] = i
                count += flags[i]
    places[count] = n
    return places[: count + 1]
