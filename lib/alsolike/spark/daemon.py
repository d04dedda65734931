"""Spark's Python daemon, made quicker for executors that have pyspark installed."""

import gc
import os
import sys
from importlib.machinery import PathFinder


def main() -> None:
    # Spark puts pyspark on the path as archives. Workers would compile their source on every start, and Python
    # would read their indexes again before every task.
    folders = [entry for entry in sys.path if not os.path.isfile(entry)]
    if os.environ.get("SPARK_HOME", "") in _locations("pyspark", folders):
        sys.path[:] = folders
        sys.path_importer_cache.clear()

    gc.callbacks.append(_FreezeAfterImports())
    from pyspark.daemon import manager

    manager()


class _FreezeAfterImports:
    """Workers collect garbage after every task, which with Numba loaded would take longer than a small task does."""

    modules = 0

    def __call__(self, phase: str, about: dict[str, int]) -> None:
        if phase == "stop" and about["generation"] == 2 and len(sys.modules) != self.modules:
            self.modules = len(sys.modules)
            gc.freeze()


def _locations(package: str, folders: list[str]) -> list[str]:
    spec = PathFinder.find_spec(package, folders)
    return list(spec.submodule_search_locations or []) if spec else []


if __name__ == "__main__":
    main()
