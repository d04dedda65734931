"""Local files and folders that alsolike writes outside `output`."""

import os
from pathlib import Path


def cache_folder() -> Path:
    """For downloads and compiled code."""
    return Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")) / "alsolike"


def is_ours(path: Path, header: str) -> bool:
    """Whether a local file starts with the line by which alsolike marks what it may overwrite."""
    return path.is_file() and path.read_bytes().startswith(header.encode())
