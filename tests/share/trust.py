import nbformat
from nbformat.sign import NotebookNotary


def lab_trusts(lab, name):
    """As `jupyter trust` would, for the lab's own data folder."""
    NotebookNotary(data_dir=str(lab.folder / "jupyter_DATA")).sign(nbformat.read(lab.folder / name, 4))
