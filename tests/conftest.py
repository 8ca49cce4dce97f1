import itertools
import os
import shutil
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

import profnb
from profnb.store.memory import MEMORY
from tests.support.tiny import write_run

settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, max_examples=30, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")

SHARED = Path(__file__).parents[2] / "shared"


@pytest.fixture(scope="session", autouse=True)
def cache(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("PROFNB_CACHE", str(folder := tmp_path_factory.mktemp("cache")))
        yield folder


@pytest.fixture(scope="module", autouse=True)
def empty_memory():
    """Which files a worker has run before differs from run to run."""
    MEMORY.clear()


@pytest.fixture(scope="session")
def data():
    """Real profiler output, which lies beside the checkout."""
    if not (SHARED / "data").is_dir():
        give_up = pytest.fail if os.environ.get("PROFNB_REQUIRE_DATA") else pytest.skip
        give_up("the real captures are not in ../shared/data")
    return SHARED / "data"


@pytest.fixture(scope="session")
def level1(data, cache):
    return profnb.open(data / "db" / "level1")


@pytest.fixture(scope="session")
def level0(data, cache):
    return profnb.open(data / "db" / "level0")


@pytest.fixture
def make_profile(tmp_path):
    """Opens a run with one rank for each `tests.support.tiny.Db`."""
    count = itertools.count()
    return lambda *dbs, **options: profnb.open(write_run(tmp_path / f"run{next(count)}", *dbs), **options)


@pytest.fixture(scope="session")
def browser():
    chromium = next(filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None)
    if not chromium:
        (pytest.fail if os.environ.get("PROFNB_REQUIRE_BROWSER") else pytest.skip)("there is no Chromium on PATH")
    from playwright.sync_api import expect, sync_playwright

    from tests.support.lab import CHROMIUM_FLAGS

    expect.set_options(timeout=60_000)
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium, args=CHROMIUM_FLAGS)


@pytest.fixture(scope="session")
def lab(browser, cache, tmp_path_factory):
    from tests.support.lab import Lab

    lab = Lab(tmp_path_factory.mktemp("lab"), browser)
    yield lab
    lab.close()


def pytest_collection_modifyitems(items):
    for item in items:
        if "browser" in item.fixturenames:
            item.add_marker(pytest.mark.browser)
