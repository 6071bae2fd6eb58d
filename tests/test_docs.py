import re

import pytest
from support.process import ROOT, run_python
from support.samples import samples_in

import bridge
from bridge.core.dtype_table import ROWS

PAGES = [*sorted(ROOT.glob("*.md")), *sorted((ROOT / "docs").glob("*.md"))]


def save_a_model(path):
    import torch

    torch.save(torch.nn.Linear(2, 2).state_dict(), path)


@pytest.mark.parametrize("page", list(filter(samples_in, PAGES)), ids=lambda page: page.name)
def test_the_samples_of_a_page_run_in_order(page, tmp_path):
    if page.name == "README.md":
        save_a_model(tmp_path / "model.pt")
    script = tmp_path / "samples.py"
    script.write_text("\n".join(samples_in(page)))
    run_python(script, cwd=tmp_path)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    links = re.findall(r"\]\((?!https?:|#)([^)#]+)", page.read_text())
    assert [link for link in links if not (page.parent / link).exists()] == []


def test_every_public_name_is_in_the_api_page():
    page = (ROOT / "docs/api.md").read_text()
    assert [name for name in bridge.__all__ if f"`{name}" not in page] == []


def test_the_dtype_table_is_the_real_one():
    page = (ROOT / "docs/dtypes.md").read_text()
    for row in ROWS:
        in_tensorflow = f"`{row.tf_enum}` ({row.tf_number})" if row.tf_enum else ""
        assert f"| `{row.name}` | {row.code} | {in_tensorflow} |" in page
