"""What to call an item when people read about it."""

import pyarrow as pa
import pyarrow.compute as pc

from alsolike.dataset.attribute_encoding import labels, numbers, times
from alsolike.dataset.column_roles import CURRENT_STATE
from alsolike.dataset.item_groups import column
from alsolike.dataset.log import Catalogue
from alsolike.dataset.names import require_name

_DETAILS = 2
_LONGEST_DETAIL = 20


def titles_of(catalogue: Catalogue, wanted: str | None = None) -> pa.Array | None:
    """From the column `wanted`, or the catalogue's title. Without one, the finest category and some short details."""
    if name := require_name(catalogue.names, wanted, "items", "report.title") if wanted else catalogue.roles.title:
        return labels(column(catalogue, name)) if catalogue.names else None
    if not (catalogue.names and (levels := catalogue.roles.categories)):
        return None
    details = [name for name in catalogue.names if name not in levels and _is_detail(name, column(catalogue, name))]
    titles = pc.coalesce(*(labels(column(catalogue, name)) for name in reversed(levels)))
    for name in details[:_DETAILS]:
        longer = pc.binary_join_element_wise(titles, labels(column(catalogue, name)), pa.scalar(", ", titles.type))
        titles = pc.coalesce(longer, titles)
    return titles


def _is_detail(name: str, values: pa.Array) -> bool:
    is_short = 0 < (pc.mean(pc.utf8_length(labels(values))).as_py() or 0) <= _LONGEST_DETAIL
    return is_short and not CURRENT_STATE.search(name) and numbers(values) is None and times(values) is None
