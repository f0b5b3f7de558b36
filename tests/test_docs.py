"""The docs' examples run, and their links lead somewhere. A block marked `py` needs files or servers of its own."""

import re
import runpy
import shutil
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]

# What holds of the names that a page's examples leave, and of the files that they write.
CLAIMS = {
    "compare.md": lambda names: (
        names["result"].winner == "forest"
        and "linear model" in Path("report.html").read_text("utf-8")
        and names["ky"].load("best.keyaki").classes_.tolist() == ["Adelie", "Chinstrap", "Gentoo"]
    ),
    "explain.md": lambda names: names["bounds"].shape == (len(names["X_new"]), 2) and Path("effects.png").exists(),
    "linear.md": lambda names: str(names["model"].summary()) in (ROOT / "docs" / "linear.md").read_text("utf-8"),
    "neighbors-and-svm.md": lambda names: names["knn"].score(names["X"], names["y"]) > 0.97,
    "onnx.md": lambda names: names["label"].tolist() == ["Adelie", "Gentoo"],
}


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text("utf-8"), re.DOTALL | re.MULTILINE)


@pytest.fixture
def clone(tmp_path, monkeypatch):
    (tmp_path / "examples").mkdir()
    shutil.copy(ROOT / "examples" / "penguins.csv", tmp_path / "examples")
    monkeypatch.chdir(tmp_path)
    return tmp_path


@pytest.mark.parametrize("page", [page for page in PAGES if blocks(page, "python")], ids=lambda page: page.name)
def test_python_examples_run(page, clone):
    names = {}
    exec("\n".join(blocks(page, "python")), names)
    assert "ky" in names
    assert CLAIMS.get(page.name, bool)(names)


def test_the_reference_is_current():
    maker = runpy.run_path(str(ROOT / "docs" / "reference.py"))
    is_current = maker["PAGE"].read_text("utf-8") == maker["page"]()
    assert is_current, "Write it again with: python3 run docs.reference"


def test_the_quick_starts_commands_run(clone, keyaki):
    for line in blocks(ROOT / "docs" / "quickstart.md", "sh")[0].splitlines():
        assert keyaki(*line.split()[1:]).code == 0, line
    assert (clone / "predictions.csv").read_text("utf-8").count("\n") == 345


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_links_lead_to_files(page):
    links = re.findall(r"\]\((?!https?:)([^)#]+)", page.read_text("utf-8"))
    assert [link for link in links if not (page.parent / link).exists()] == []
