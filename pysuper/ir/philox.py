"""The operator `philox` in NumPy: Philox4x32-10, whose counter is a word's place in the stream, over 4."""

import numpy as np

ROUNDS = 10
MULTIPLIERS = np.uint64(0xD2511F53), np.uint64(0xCD9E8D57)
KEY_STEPS = 0x9E3779B9, 0xBB67AE85
WORD = 0xFFFFFFFF


def philox(key: np.ndarray, place: np.ndarray) -> np.ndarray:
    """The 32-bit word at each place, in the key's dtype."""
    seed, at = np.broadcast_arrays(np.asarray(key).astype(np.uint64), np.asarray(place).astype(np.uint64))
    a, b, c, d = (at >> 2) & WORD, at >> 34, np.zeros_like(at), np.zeros_like(at)
    for turn in range(ROUNDS):
        low, high = (seed & WORD) + turn * KEY_STEPS[0], (seed >> 32) + turn * KEY_STEPS[1]
        first, second = a * MULTIPLIERS[0], c * MULTIPLIERS[1]
        a, b, c, d = (
            ((second >> 32) ^ b ^ low) & WORD,
            second & WORD,
            ((first >> 32) ^ d ^ high) & WORD,
            first & WORD,
        )
    return np.choose((at & 3).astype(np.intp), [a, b, c, d]).astype(np.asarray(key).dtype)
