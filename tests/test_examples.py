"""The notebooks, and the examples in the README and the docs, run as they are written."""

import os
import re
import subprocess
import sys
from pathlib import Path

import nbformat
import pytest
from dwsl_cli.main import cli
from nbclient import NotebookClient
from servers import BIN

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def examples(page, language):
    return re.findall(f"^```{language}\n(.*?)^```", page.read_text(), re.DOTALL | re.MULTILINE)


@pytest.mark.parametrize(
    "path", sorted((ROOT / "notebooks").glob("*.ipynb")), ids=lambda path: path.stem
)
def test_notebook(path, tmp_path):
    notebook = NotebookClient(
        nbformat.read(path, 4), resources={"metadata": {"path": tmp_path}}
    ).execute()
    shown = "".join(
        str(output.get("data")) for cell in notebook.cells for output in cell.get("outputs", ())
    )
    assert ("<progress" if "cluster" in path.stem else "image/png") in shown


@pytest.mark.parametrize(
    "page", [page for page in PAGES if examples(page, "python")], ids=lambda page: page.name
)
def test_python_examples(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    exec("\n".join(examples(page, "python")), namespace := {})
    assert any(hasattr(value, "model_") for value in namespace.values())


def test_the_readmes_commands(tmp_path):
    lines = [line for block in examples(ROOT / "README.md", "sh") for line in block.splitlines()]
    script = "\n".join(line for line in lines if line.startswith("dwsl "))
    path = {"PATH": f"{BIN}{os.pathsep}{os.environ['PATH']}"}
    subprocess.run(["sh", "-ec", script], cwd=tmp_path, env=os.environ | path, check=True)
    assert "Estimated error" in (tmp_path / "report.html").read_text()


def test_help_has_examples_and_loads_no_heavy_library():
    assert all(f"dwsl {name}" in command.help for name, command in cli.commands.items())
    script = "import sys, dwsl_cli.main; print({'numpy', 'dask', 'rich'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", script], text=True).strip() == "set()"
