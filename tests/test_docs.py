"""The manual's commands and code run, and its links, limits and measured figures are current."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from support import ROOT

from bm1gen.limits import LIMITS

PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted((ROOT / "docs").glob("*.md"))]
CODE_BLOCK = re.compile(r"(<!-- not run -->\n)?^```(python|sh)\n(.*?)^```", re.MULTILINE | re.DOTALL)


def extract_code_blocks(page):
    return [(language, code) for skipped, language, code in CODE_BLOCK.findall(page.read_text()) if not skipped]


@pytest.mark.parametrize("page", [page for page in PAGES if extract_code_blocks(page)], ids=lambda page: page.name)
def test_examples_run(page, tmp_path, monkeypatch):
    code_blocks = extract_code_blocks(page)
    needs_icarus = any(re.search("iverilog|icarus", code) for _, code in code_blocks)
    if needs_icarus and not shutil.which("iverilog"):
        pytest.skip("iverilog is not installed")
    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PATH", f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}")
    namespace = {}
    for language, code in code_blocks:
        if language == "python":
            exec(compile(code, page.name, "exec"), namespace)
        else:
            assert subprocess.run(["bash", "-ec", code], timeout=900).returncode == 0, code


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_resolve(page):
    for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", CODE_BLOCK.sub("", page.read_text())):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w\- ]", "", text.lower()).replace(" ", "-") for text in headings], anchor


def test_documented_limits_match_code():
    page = (ROOT / "docs/model-file.md").read_text()
    assert all(f"| {quantity} | {maximum:,} |" in page for quantity, maximum in LIMITS.items())


def test_performance_page_matches_stored_results():
    """This also imports every benchmark module. To regenerate the page, run `python sim/benchmark.py --page-only`."""
    script = "import sys; sys.path.append('sim'); import benchmark as b; print(b.render_page(b.load_tables()), end='')"
    expected = subprocess.check_output([sys.executable, "-X", "utf8", "-c", script], cwd=ROOT, encoding="utf-8")
    assert (ROOT / "docs/performance.md").read_text() == expected
