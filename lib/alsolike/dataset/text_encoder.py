"""A pretrained text model from a hub or a folder: found on the driver, and loaded where it is used."""

import hashlib
import os
import re
from dataclasses import dataclass
from functools import lru_cache
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from alsolike.errors import InputError, redacted, root_cause
from alsolike.kernels.jit import Array

_KEY = "`items.embed.model`"
_HUB_NAME = re.compile(r"\w[\w.-]*(/\w[\w.-]*)?")
_MODEL_FILES = ("modules.json", "config.json")
"""A model of sentence-transformers has the first, and a plain one of transformers the second."""
_BATCH = 32
_LONGEST_TIMEOUT_SECONDS = 86_400


@dataclass(frozen=True)
class TextEncoder:
    place: str
    """A name on the hub, or an absolute path."""
    version: str
    """The hub's commit, or a hash of the folder's files."""
    is_folder: bool

    @staticmethod
    def find(model: str, revision: str | None = None) -> "TextEncoder":
        """Settles the version without loading the model, which takes seconds that a run with no new texts can save."""
        if not find_spec("sentence_transformers"):
            raise InputError(
                "`items.embed` needs sentence-transformers. Install it with `pip install 'alsolike[text]'`."
            )
        if os.path.isdir(folder := os.path.abspath(os.path.expanduser(model))):
            if revision:
                raise InputError(f"`items.embed.revision` is for a model on the hub, and {model} is a folder.")
            return TextEncoder(folder, _folder_hash(Path(folder)), True)
        if not _HUB_NAME.fullmatch(model):
            raise InputError(
                f"There is no folder {redacted(model)} for {_KEY}. Name a local or mounted one, or a model on the hub."
            )
        return TextEncoder(model, _commit(model, revision), False)

    @property
    def identity(self) -> str:
        """Equal for models that give equal vectors. A folder may move."""
        return f"{'folder' if self.is_folder else self.place}@{self.version}"

    def encode(self, texts: list[str]) -> Array:
        """float32[texts, dimensions]. On one thread, as a task has one core, and more would round differently."""
        model = _loaded(self)
        import torch

        threads = torch.get_num_threads()
        torch.set_num_threads(1)
        try:
            return model.encode(texts, batch_size=_BATCH, show_progress_bar=False)
        finally:
            torch.set_num_threads(threads)


def _folder_hash(folder: Path) -> str:
    if not any((folder / name).is_file() for name in _MODEL_FILES):
        raise InputError(
            f"The folder {folder} of {_KEY} holds no model: it has no {' or '.join(_MODEL_FILES)}. "
            "Name one that `SentenceTransformer.save` wrote."
        )
    digest = hashlib.sha256()
    for name in sorted(path.relative_to(folder).as_posix() for path in folder.rglob("*") if path.is_file()):
        if "/." not in f"/{name}":  # git and the hub's client keep their own state in hidden files
            try:
                with (folder / name).open("rb") as file:
                    digest.update(os.fsencode(name) + hashlib.file_digest(file, "sha256").digest())
            except OSError as error:
                raise InputError(f"{folder / name} of {_KEY} cannot be read: {error.strerror}.") from None
    return digest.hexdigest()[:40]


def _cap_hub_timeout() -> None:
    """A timeout of years, as some mirrors advise, overflows when the hub's HTTP client connects."""
    from huggingface_hub import constants

    constants.HF_HUB_ETAG_TIMEOUT = min(constants.HF_HUB_ETAG_TIMEOUT, _LONGEST_TIMEOUT_SECONDS)


def _commit(model: str, revision: str | None) -> str:
    """The commit that the name means now, or that the local cache has if the hub is unreachable."""
    import huggingface_hub

    _cap_hub_timeout()
    for name in _MODEL_FILES:
        try:
            return Path(huggingface_hub.hf_hub_download(model, name, revision=revision)).parent.name
        except Exception as error:  # their types differ between versions of the client
            cause = redacted(root_cause(error))
    raise InputError(
        f"{_KEY} names {model!r}, which is no folder here, and the hub did not give it: {cause}. "
        "Write a name in full, such as sentence-transformers/all-MiniLM-L6-v2, or name a folder."
    )


@lru_cache(maxsize=1)
def _loaded(encoder: TextEncoder) -> Any:
    """Cached, so that a worker loads it for its first task only."""
    os.environ.setdefault("TOKENIZERS_PARALLELISM", "false")
    if encoder.is_folder and not os.path.isdir(encoder.place):
        raise InputError(f"An executor has no folder {encoder.place} for {_KEY}. Mount it at that path on every host.")
    try:
        _cap_hub_timeout()
        from sentence_transformers import SentenceTransformer
        from transformers.utils.logging import disable_progress_bar

        disable_progress_bar()
        revision = None if encoder.is_folder else encoder.version
        return SentenceTransformer(encoder.place, device="cpu", revision=revision, trust_remote_code=False).float()
    except Exception as error:  # a damaged or foreign model fails in many ways
        raise InputError(
            f"An executor cannot load {encoder.place} for {_KEY}: {redacted(root_cause(error))}. Executors need "
            "`alsolike[text]`, and the hub or a whole copy of the model. A model that brings its own code is refused."
        ) from None
