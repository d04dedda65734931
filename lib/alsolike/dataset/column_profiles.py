"""What the name of a column of `items`, and a sample of its values, say about it."""

import re
import unicodedata
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from alsolike.dataset.attribute_encoding import group_numbers, labels, members, numbers, times
from alsolike.kernels.jit import Array

COLOUR = (
    "(?:(?:light|dark) )?(?:black|white|red|green|blue|yellow|pink|purple|orange|brown|gr[ae]y|beige|navy|ivory|silver"
    "|gold|khaki|schwarz|wei(?:ß|ss)|rot|grün|blau|gelb|grau|braun|noir|blanc|rouge|vert|bleu|jaune|gris|negro|blanco"
    "|rojo|verde|azul|amarillo)"
)
SIZE = (
    r"(?:x{1,3}[sl]|[2-6]xl|(?:extra )?(?:small|large)|medium|size [\w.]+"
    r"|\d*[.,/]?\d+(?:[.,/]\d+)* ?(?:ml|cl|l|g|kg|oz|lb|ga|gal|cm|gb|tb|ct|pk|pack))"
)
PLACEHOLDER = r"(?i)^([^\pL\pN]*|-1|n/?a|#n/a|nan|null|none|unknown|undefined|untitled|no title|tbd|default title)$"

_NAMES = {
    "category": r"[ck]ategor|\b(sub)?cat\b|department|\bdept\b|aisle|genre|taxonom|warengruppe|abteilung|rubri|rayon"
    r"|категор|分类|类别|类目|カテゴリ",
    "grouping": r"\b(sub|product|item)?(type|class|group|family|section)s?\b|gruppe|\btyp\b|\btipo\b|famil[il]",
    "maker": r"brand|manufactur|maker|vendor|author|artist|director|\bmar(ke|que|ca)\b|hersteller|\bautor|auteur|бренд",
    "size": r"\bsizes?\b|gro(ss|ß)e\b|taille|talla|размер",
    "colour": r"colou?r|farbe|couleur|цвет",
    "other": r"seller|supplier|publisher|status|condition|country|language|currency|material|gender|\bage\b|\btax\b"
    r"|shipping|\bunit\b|\boption|\btags?\b|keyword|\bseo\b|\burl\b|\blink\b|image",
    "offer": r"price|\bcost\b|preis|\bprix\b|precio|discount|stock|availab|inventory|\b(sku|ean|gtin|upc|barcode)\b",
    "amount": r"weight|grams|height|width|length|\b(count|rank|rating|score|qty|quantity|year|pages|position)\b",
    "work": r"genre|author|artist|director|isbn|\bautor|auteur",
}
_LOOKED_AT = 2000
_LONGEST_TEXT = 300
_PATH_SEPARATORS = (r"\s*[>›»]+\s*", r"\s*/\s*", r"\.")  # noqa: RUF001


def words_of(name: str) -> str:
    """`productType2` is `product type 2`, and `Catégorie` is `categorie`."""
    plain = re.sub("[\u0300-\u036f]", "", unicodedata.normalize("NFD", name))
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])|(?<=\D)(?=\d)|[\W_]+", " ", unicodedata.normalize("NFC", plain))
    return " ".join(spaced.lower().split())


@dataclass(frozen=True, eq=False)
class ColumnProfile:
    name: str
    values: pa.Array
    """The sampled rows, in no meaningful order."""

    def is_named(self, *meanings: str) -> bool:
        """`meanings` are keys of `_NAMES`."""
        return any(re.search(_NAMES[meaning], words_of(self.name)) for meaning in meanings)

    @cached_property
    def codes(self) -> Array:
        return group_numbers(self.values)

    @cached_property
    def distinct(self) -> int:
        return int(self.codes.max(initial=-1)) + 1

    @cached_property
    def filled(self) -> int:
        return int(np.count_nonzero(self.codes >= 0))

    @cached_property
    def _some(self) -> pa.Array:
        return labels(self.values.take(np.flatnonzero(self.codes >= 0)[:_LOOKED_AT]))

    @cached_property
    def length(self) -> float:
        return float(pc.mean(pc.utf8_length(self._some)).as_py() or 0)

    def share_like(self, pattern: str) -> float:
        start = pc.utf8_slice_codeunits(self._some, 0, _LONGEST_TEXT)
        return float(pc.mean(pc.match_substring_regex(start, pattern).cast(pa.int8())).as_py() or 0)

    @cached_property
    def _numbers(self) -> Array | None:
        found = numbers(self._some)
        return None if found is None else found[np.isfinite(found)]

    @property
    def is_number(self) -> bool:
        return self._numbers is not None

    @property
    def is_whole(self) -> bool:
        return self._numbers is not None and bool((self._numbers % 1 == 0).all())

    @property
    def is_year(self) -> bool:
        return self._numbers is not None and self.is_whole and self.share_like(r"^(1[89]|20)\d\d\b") > 0.9

    @cached_property
    def is_time(self) -> bool:
        return not self.is_number and (
            times(self._some) is not None or self.share_like(r"^\d\d?[./-]\d\d?[./-]\d{2,4}\b") > 0.9
        )

    @cached_property
    def is_link(self) -> bool:
        return self.share_like(r"(?i)^(https?://|www\.|/\S+$)|\.(jpe?g|png|gif|webp|html?)$") > 0.5

    @cached_property
    def is_flag(self) -> bool:
        return self.share_like("(?i)^(true|false|yes|no|[yntf])$") > 0.9

    @cached_property
    def is_wordy(self) -> bool:
        """Words for people to read, as opposed to numbers, links, codes like `AB-12` and slugs like `blue-mug`."""
        if self.is_number or self.is_time or self.is_link or self.is_flag:
            return False
        code = r"^[!-~]*\d[!-~]*$|^[a-z]+([-_][a-z]+)+$"
        return self.share_like(r"\pL{3}|[\p{Han}\p{Hangul}]") > 0.6 and self.share_like(code) < 0.6

    @cached_property
    def is_prose(self) -> bool:
        return self.is_wordy and (self.length > 120 or self.share_like(r"(\S+ ){3}.*[.!]$|<p>") > 0.5)

    @cached_property
    def is_size(self) -> bool:
        return self.is_named("size") or self.share_like(rf"(?i)^({SIZE}|[sml])$") > 0.6

    @cached_property
    def is_colour(self) -> bool:
        return self.is_named("colour") or self.share_like(rf"(?i)^{COLOUR}$") > 0.6

    @cached_property
    def is_list(self) -> bool:
        sets, parts = members(self._some)
        if np.count_nonzero(np.diff(sets.offsets) > 1) <= 0.1 * len(self._some):
            return False
        # In a title such as `Blue mug | Acme`, the parts seldom recur.
        return self.share_like(r" \| ") < 0.1 or 2 * parts <= len(sets.columns)

    @property
    def is_tags(self) -> bool:
        """Vectors and lists of pictures are no tags."""
        return self.is_list and not self.is_link and self.share_like(r"^-?\d+\.\d[^|]*\|") < 0.5

    @cached_property
    def path_separator(self) -> str | None:
        """A regex, if most values are paths such as `Home > Kitchen > Mugs`."""
        if self.is_link or self.is_number or self.is_time or self.is_size or self.is_colour or self.is_list:
            return None
        # Slashes and dots stand in all kinds of text.
        separators = _PATH_SEPARATORS if self.is_named("category", "grouping") else _PATH_SEPARATORS[:1]
        found = (one for one in separators if self.share_like(rf"^[^<]*?[\pL\pN)]{one}[\pL\pN]") > 0.5)
        return next(found, None)
