"""Execute the notebooks in place, for committing: `python notebooks/execute.py [NOTEBOOK ...]`."""

import sys
from pathlib import Path

import nbformat

from profnb.share.notebooks import read, run

FOLDER = Path(__file__).parent
METADATA = {
    "kernelspec": {"name": "python3", "display_name": "Python 3", "language": "python"},
    "language_info": {"name": "python"},
}

for path in [FOLDER / Path(name).name for name in sys.argv[1:]] or sorted(FOLDER.glob("*.ipynb")):
    notebook = read(path)
    run(notebook, path)
    notebook.metadata = METADATA
    for cell in notebook.cells:
        cell.metadata.pop("execution", None)
        if "outputs" in cell:  # without the blank that a finished progress line leaves
            cell.outputs = [output for output in cell.outputs if output.get("data") != {"text/plain": ""}]
    nbformat.write(notebook, path)
    print(f"{path.name}: {path.stat().st_size // 1000} KB")
