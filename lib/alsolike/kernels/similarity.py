"""How alike two items are, from their pair count, their own counts and the total."""

import numpy as np

from alsolike.kernels.jit import kernel

SIMILARITIES = ("llr", "cosine")
_LLR, _COSINE = range(len(SIMILARITIES))


@kernel
def _cell(observed: float, expected: float) -> float:
    return observed * np.log(observed / expected) if observed > 0 else 0.0


@kernel
def log_likelihood_ratio(both: float, first: float, second: float, total: float) -> float:
    """Dunning's G² of the 2×2 table, as 2 Σ observed · ln(observed / expected), which cancels less than entropies."""
    share, rest = second / total, (total - second) / total
    return 2 * max(
        0.0,
        _cell(both, first * share)
        + _cell(first - both, first * rest)
        + _cell(second - both, (total - first) * share)
        + _cell(total - first - second + both, (total - first) * rest),
    )


@kernel
def similarity(kind: int, both: float, first: float, second: float, total: float) -> float:
    """`kind` indexes SIMILARITIES. LLR is also high for items that avoid each other, so such a pair scores 0."""
    if kind == _COSINE:
        return both / np.sqrt(first * second)
    return log_likelihood_ratio(both, first, second, total) if both * total > first * second else 0.0
