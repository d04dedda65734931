"""For each listed item, the closest items in its user's history."""

import numpy as np

from alsolike.kernels.heaps import rank_key, replace_worst
from alsolike.kernels.jit import Array, kernel
from alsolike.kernels.reuse import Scratch, with_scratch
from alsolike.kernels.sparse import CsrMatrix


@with_scratch(np.float32)
@kernel
def closest_in_history(
    pairs: CsrMatrix,
    histories: CsrMatrix,
    left: CsrMatrix,
    right: CsrMatrix | None,
    dense: Scratch,
    least: float,
    names: Array,
    heaps: Array,
) -> None:
    """Fill heaps[entries, depth] for each item j of pairs[users, items], from the items i of histories[users, items].

    An item is offered if left[j] · right[i] is at least `least` and names[i] is not names[j]. Its score is that product
    times its weight in the history. `left` and `right` are [items, len(dense)]; None is the identity matrix.
    """
    for user in range(len(pairs.offsets) - 1):
        for entry in range(pairs.offsets[user], pairs.offsets[user + 1]):
            item = pairs.columns[entry]
            first, end = left.offsets[item], left.offsets[item + 1]
            if first == end:
                continue
            for position in range(first, end):
                dense[left.columns[position]] = left.values[position]
            for had in range(histories.offsets[user], histories.offsets[user + 1]):
                other, product = histories.columns[had], 0.0
                if right is None:
                    product += dense[other]
                else:
                    for position in range(right.offsets[other], right.offsets[other + 1]):
                        product += dense[right.columns[position]] * right.values[position]
                if product >= least and names[other] != names[item]:
                    key = rank_key(product * histories.values[had], np.int64(other))
                    if key > heaps[entry, 0]:
                        replace_worst(heaps, entry, key)
            for position in range(first, end):
                dense[left.columns[position]] = 0
