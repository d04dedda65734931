import json
import re
import runpy
import shutil
from pathlib import Path

import pytest

from alsolike.config import load_config

ROOT = Path(__file__).parents[1]


def test_the_config_reference_is_current():
    generated = "\n".join(runpy.run_path(str(ROOT / "docs/config_reference.py"))["lines"]())
    assert (ROOT / "docs/config.md").read_text(encoding="utf-8") == generated


@pytest.mark.parametrize("path", sorted(ROOT.glob("conf/*.yaml")), ids=lambda path: path.name)
def test_shipped_configs_load(path):
    assert load_config(path).output == "out"


def test_the_readmes_config_loads(tmp_path):
    (tmp_path / "conf.yaml").write_text(re.search(r"```yaml\n(.*?)```", (ROOT / "README.md").read_text(), re.S)[1])
    assert load_config(tmp_path / "conf.yaml").output == "out"


def test_the_notebook_and_the_shop_config_run(project, capsys):
    cells = json.loads((ROOT / "notebooks/first_lists.ipynb").read_text())["cells"]
    exec("\n".join("".join(cell["source"]) for cell in cells if cell["cell_type"] == "code"), {})
    assert "category" in capsys.readouterr().out
    shutil.copy(ROOT / "conf/shop.yaml", project.folder / "conf.yaml")
    project.run("run")
    assert {len(items) for items in project.lists().values()} == {12}
