"""What to call an item when people read about it."""

import pyarrow as pa
import pyarrow.compute as pc

from alsolike.dataset.attribute_encoding import labels
from alsolike.dataset.column_profiles import ColumnProfile
from alsolike.dataset.column_roles import profiles
from alsolike.dataset.item_groups import column, inherited
from alsolike.dataset.log import Catalogue
from alsolike.dataset.names import require_name

_DETAILS = 2
_LONGEST_DETAIL = 20


def titles_of(catalogue: Catalogue, wanted: str | None = None) -> pa.Array | None:
    """From the column `wanted`, or the catalogue's title. Without one, the finest categories and some short details."""
    if name := require_name(catalogue.names, wanted, "items", "report.title") if wanted else catalogue.roles.title:
        return inherited(catalogue, name) if catalogue.names else None
    if catalogue.attributes is None or not (levels := catalogue.roles.categories):
        return None
    columns = profiles(catalogue.attributes, catalogue.listed)
    details = [one.name for one in columns if one.name not in levels and _is_detail(one)]
    titles = pc.coalesce(*(inherited(catalogue, name) for name in reversed(levels)))
    if len(levels) > 1:  # `Premium` alone says nothing
        above = inherited(catalogue, levels[-2])
        parts = titles, pa.scalar(" (", titles.type), above, pa.scalar(")", titles.type), pa.scalar("", titles.type)
        titles = pc.coalesce(pc.if_else(pc.equal(titles, above), titles, pc.binary_join_element_wise(*parts)), titles)
    for name in sorted(details, key=catalogue.names.index)[:_DETAILS]:
        longer = pc.binary_join_element_wise(titles, labels(column(catalogue, name)), pa.scalar(", ", titles.type))
        titles = pc.coalesce(longer, titles)
    return titles


def _is_detail(profile: ColumnProfile) -> bool:
    is_text = profile.is_wordy or (profile.is_size and not profile.is_number)
    return is_text and profile.distinct > 1 and profile.length <= _LONGEST_DETAIL and not profile.is_named("offer")
