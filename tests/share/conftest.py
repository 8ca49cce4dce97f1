import json
import shutil
import sqlite3
from contextlib import closing, contextmanager

import pytest

import profnb
from tests.share.names import MARKUP, VARIABLES


@pytest.fixture
def offline(browser):
    """Opens a file from disk with the network blocked. Any request, dialog or console error fails the test."""

    @contextmanager
    def opened(path, **options):
        context = browser.new_context(offline=True, viewport={"width": 1300, "height": 1000}, **options)
        page, faults = context.new_page(), []
        own = (path.as_uri(), "blob:", "data:")
        page.on("request", lambda request: request.url.startswith(own) or faults.append(request.url))
        page.on("console", lambda message: message.type == "error" and faults.append(message.text))
        page.on("pageerror", lambda error: faults.append(error.stack))
        page.on("dialog", lambda dialog: (faults.append(dialog.message), dialog.dismiss()))
        try:
            page.goto(path.as_uri())
            page.wait_for_selector("body[data-ready]")
            page.wait_for_function("() => !document.querySelector('[data-mount]:empty, [data-mount] > img')")
            yield page
            assert page.locator(".pn-status.error").all_inner_texts() == []
            assert faults == []
        finally:
            context.close()

    return opened


def spoil(sample, folder):
    """A copy of a sample with markup in its names, and private hosts, homes and variables."""
    shutil.copytree(profnb.sample(sample), folder)
    named = """SELECT name FROM COMPUTE_TASK_INFO UNION SELECT opType FROM COMPUTE_TASK_INFO
        UNION SELECT inputShapes FROM COMPUTE_TASK_INFO WHERE rowid % 50 = 0 UNION SELECT message FROM MSTX_EVENTS
        UNION SELECT opType FROM COMMUNICATION_OP UNION SELECT name FROM CANN_API WHERE rowid % 50 = 0"""
    for file in folder.rglob("ascend_pytorch_profiler*.db"):
        with closing(sqlite3.connect(file)) as db, db:
            change = "UPDATE STRING_IDS SET value = "
            db.execute(f"{change} '=cmd()' || value || ? WHERE id IN ({named}) OR value LIKE 'aten::%'", [MARKUP])
            db.execute(f"{change} '/home/private-user/' || value || ? WHERE value LIKE '%.py(%'", [MARKUP])
            db.execute(f"{change} replace(value, '192.0.2.1', '198.51.100.77') || ? WHERE value LIKE '192.%'", [MARKUP])
            db.execute("UPDATE HOST_INFO SET hostName = 'private-host'")
            db.execute("DELETE FROM META_DATA WHERE name = 'ENV_VARIABLES'")
            db.execute("""INSERT INTO META_DATA VALUES ('ENV_VARIABLES', ?)""", [json.dumps(VARIABLES)])
    return folder


@pytest.fixture(scope="session")
def hostile_paths(tmp_path_factory):
    folder = tmp_path_factory.mktemp("secret-place")
    return spoil("regressed", folder / "<img src=x onerror=alert(1)>"), spoil("baseline", folder / "base")


@pytest.fixture(scope="session")
def hostile(hostile_paths, cache):
    """A run and its baseline."""
    return tuple(map(profnb.open, hostile_paths))
