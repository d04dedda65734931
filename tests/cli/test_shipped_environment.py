import sys

import pytest

from alsolike.spark import environment

OWN = f"libpython3.{sys.version_info.minor}.so.1.0"


@pytest.mark.parametrize(("is_system", "expected"), [(False, {OWN, "libcrypto.so.3"}), (True, {OWN})])
def test_a_python_is_shipped_with_the_c_libraries_that_it_brings(tmp_path, monkeypatch, is_system, expected):
    (tmp_path / "lib").mkdir()
    for name in (OWN, "libcrypto.so.3", "libffi.a"):
        (tmp_path / "lib" / name).touch()
    monkeypatch.setattr(sys, "base_prefix", str(tmp_path))
    if is_system:
        monkeypatch.setattr(environment, "_SYSTEM_PREFIXES", {str(tmp_path)})
    assert {path.name for _, path in environment._interpreter() if path.parent == tmp_path / "lib"} == expected
