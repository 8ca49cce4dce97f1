import pytest

from profnb.runs import open_many
from profnb.synthetic.sweep import synthesize_sweep


@pytest.fixture(scope="session")
def bench(tmp_path_factory):
    """The folder of a small sweep, and its planted medians."""
    folder = tmp_path_factory.mktemp("sweep") / "bench"
    kinds = {"naive": (1000, 9000), "flash_bwd": (30_000, 2000)}
    return folder, synthesize_sweep(folder, implementations=kinds, batches=(2, 16, 128), calls=21)


@pytest.fixture(scope="session")
def sweep(bench):
    return open_many(bench[0] / "{impl}_b{batch}", step=False)
