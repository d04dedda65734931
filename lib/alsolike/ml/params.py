"""pyspark.ml's Params, made from the settings that declare them."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from functools import partial
from typing import Any, Self

from pyspark.ml.param import Param, Params

from alsolike.errors import InputError, suggest
from alsolike.settings import Settings, field_docs


class KeywordParams(Params):
    """Takes its Params as keywords, and has `getName` and `setName` for each."""

    def __init__(self, **params: Any) -> None:
        super().__init__()
        self.setParams(**params)

    def setParams(self, **params: Any) -> Self:
        for name in params:
            if not isinstance(getattr(self, name, None), Param):
                raise InputError(f"There is no Param {name!r}. {suggest(name, (param.name for param in self.params))}")
        return self._set(**params)

    def __getattr__(self, name: str) -> Any:
        verb, key = name[:3], name[3:4].lower() + name[4:]
        if verb not in ("get", "set") or not isinstance(getattr(type(self), key, None), Param):
            raise AttributeError(f"{type(self).__name__!r} object has no attribute {name!r}")
        return partial(self.getOrDefault, key) if verb == "get" else lambda value: self._set(**{key: value})

    def given(self, names: Iterable[str]) -> dict[str, Any]:
        """The values of those of these Params that have been set."""
        return {name: self.getOrDefault(name) for name in names if self.isSet(name)}


def param(name: str, doc: str) -> Param[Any]:
    return Param(Params._dummy(), name, doc)


def declare(owner: type[Params], docs: Mapping[str, str]) -> None:
    for name, doc in docs.items():
        setattr(owner, name, param(name, doc))


def docs_of(section: type[Settings], names: Iterable[str]) -> dict[str, str]:
    return {name: field_docs(section)[name] for name in names}


def docs_of_all(sections: Mapping[str, type[Settings]]) -> dict[str, str]:
    """For each key of any of the sections, one doc that gives its meaning in each."""
    field_docs: dict[str, dict[str, list[str]]] = defaultdict(lambda: defaultdict(list))
    for label, section in sections.items():
        for name, doc in docs_of(section, section.model_fields).items():
            field_docs[name][doc].append(label)
    return {
        name: " ".join(f"For {', '.join(labels)}: {doc}" for doc, labels in found.items())
        for name, found in field_docs.items()
    }
