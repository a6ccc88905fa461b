import re
import subprocess
import sys
from pathlib import Path

import pytest

from tests.helpers import engine

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    targets = re.findall(r"\]\((?!http|#)([^)#]+)", page.read_text("utf-8"))
    assert [target for target in targets if not (page.parent / target).exists()] == []


def test_the_node_in_the_docs_is_the_tested_one():
    assert (ROOT / "docs/examples/my_nodes.py").read_text() in (ROOT / "docs/graph.md").read_text("utf-8")


def test_the_python_examples_run(tmp_path):
    (tmp_path / "table.csv").write_text("image_id,x,y,duration_s\nfirst,0.1,0.2,0.3\n")
    engine("process", "table.csv", "--out", "study", cwd=tmp_path)
    code = "\n".join(re.findall(r"```python\n(.*?)```", (ROOT / "docs/python.md").read_text("utf-8"), re.DOTALL))
    printed = subprocess.check_output([sys.executable, "-c", code], cwd=tmp_path, text=True)
    assert "'x_screen_px': 1200.0" in printed
    assert "first None" in printed
