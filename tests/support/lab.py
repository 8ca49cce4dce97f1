"""A real JupyterLab on loopback, and notebooks in it driven by Chromium."""

import json
import os
import secrets
import socket
import subprocess
import sys
import time
import urllib.request
from contextlib import contextmanager
from pathlib import Path

import nbformat

ROOT = Path(__file__).parents[2]
CHROMIUM_FLAGS = ["--disable-background-networking", "--disable-component-update", "--disable-sync", "--disable-quic"]
TIMEOUT_MS = 120_000
LAPTOP = (1366, 768)
SETTINGS = {
    "@jupyterlab/apputils-extension/notification": {"fetchNews": "false", "checkForUpdates": False},
    "@jupyterlab/notebook-extension/tracker": {"windowingMode": "none"},
}


class Lab:
    def __init__(self, folder, browser):
        self.folder, self.browser = folder, browser
        self.token = secrets.token_hex(8)
        with socket.socket() as probe:
            probe.bind(("127.0.0.1", 0))
            port = probe.getsockname()[1]
        self.url = f"http://127.0.0.1:{port}"
        for name, content in SETTINGS.items():
            path = folder / "settings" / f"{name}.jupyterlab-settings"
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(json.dumps(content))
        homes = {
            f"JUPYTER{n}_DIR": str(folder / f"jupyter{n}") for n in ("_CONFIG", "_DATA", "_RUNTIME", "LAB_WORKSPACES")
        }
        env = {**os.environ, **homes, "JUPYTERLAB_SETTINGS_DIR": str(folder / "settings"), "PYTHONPATH": str(ROOT)}
        options = ["--no-browser", "--allow-root", "--ip=127.0.0.1", f"--port={port}", "--expose-app-in-browser"]
        options += [f"--IdentityProvider.token={self.token}", "--LabApp.extension_manager=readonly"]
        with (folder / "lab.log").open("w") as log:
            self.server = subprocess.Popen(
                [sys.executable, "-m", "jupyterlab", *options], cwd=folder, env=env, stdout=log, stderr=log
            )
        deadline = time.monotonic() + TIMEOUT_MS / 1000
        while True:
            try:
                self.api("status")
                return
            except OSError:
                assert time.monotonic() < deadline and self.server.poll() is None, (folder / "lab.log").read_text()
                time.sleep(0.2)

    def api(self, path, method="GET"):
        request = urllib.request.Request(f"{self.url}/api/{path}?token={self.token}", method=method)
        with urllib.request.urlopen(request) as response:
            return json.loads(response.read() or "null")

    def close(self):
        self.server.terminate()
        self.server.wait()

    def command(self, page, name, **args):
        page.evaluate("([name, args]) => { window.jupyterapp.commands.execute(name, args) }", [name, args])

    @contextmanager
    def open(self, name, size=None, height=1300):
        """A page showing a notebook in the lab's folder. Uncaught script errors fail the test."""
        width, height = size or (1400, height)
        page = self.browser.new_page(viewport={"width": width, "height": height})
        page.set_default_timeout(TIMEOUT_MS)
        errors = []
        page.on("pageerror", lambda error: errors.append(error.stack) if "blob:" in (error.stack or "") else None)
        try:
            page.goto(f"{self.url}/lab/workspaces/{secrets.token_hex(4)}/tree/{name}?token={self.token}")
            page.wait_for_selector(".jp-Notebook .jp-Cell")
            page.wait_for_selector("#jupyterlab-splash", state="detached")
            page.evaluate("() => window.jupyterapp.shell.collapseLeft()")
            yield page
            assert not errors
        finally:
            page.close()
            for session in self.api("sessions"):
                self.api(f"sessions/{session['id']}", "DELETE")

    @contextmanager
    def run(self, *cells, name=None, size=None, height=1300):
        """A page with these cells run, and a live view in it."""
        name = name or f"{secrets.token_hex(4)}.ipynb"
        notebook = nbformat.v4.new_notebook(cells=[nbformat.v4.new_code_cell(cell) for cell in cells])
        notebook.metadata.kernelspec = {"name": "python3", "display_name": "Python 3", "language": "python"}
        nbformat.write(notebook, self.folder / name)
        with self.open(name, size, height) as page:
            page.wait_for_function(
                "window.jupyterapp.shell.currentWidget?.sessionContext?.kernelDisplayStatus === 'idle'"
            )
            self.command(page, "notebook:run-all-cells")
            failure = page.locator("[data-mime-type='application/vnd.jupyter.stderr']", has_text="Traceback")
            page.locator(".pn-live").or_(failure).first.wait_for()
            assert not failure.count(), failure.first.inner_text()
            yield page

    def reload(self, page):
        """Reload the browser's tab; the kernel lives on."""
        page.on("dialog", lambda dialog: dialog.accept())
        page.reload()
        page.wait_for_selector("#jupyterlab-splash", state="detached")
        page.wait_for_selector(".pn-live")

    def python(self, page, expression):
        """The value of an expression in the page's kernel; it must be JSON."""
        reply = page.evaluate(
            """async (code) => {
                const { kernel } = window.jupyterapp.shell.currentWidget.sessionContext.session;
                const { content } = await kernel.requestExecute({ code: "", user_expressions: { value: code } }).done;
                return content.user_expressions.value;
            }""",
            f"__import__('IPython').display.Pretty(__import__('json').dumps({expression}))",
        )
        assert reply["status"] == "ok", reply["evalue"]
        return json.loads(reply["data"]["text/plain"])

    def expect(self, page, expression, value):
        """Wait until an expression has a value: the kernel learns of a key or a drag later, and maybe in stages."""
        deadline = time.monotonic() + TIMEOUT_MS / 4000
        while (found := self.python(page, expression)) != value and time.monotonic() < deadline:
            page.wait_for_timeout(50)
        assert found == value, f"{expression} is {found}, not {value}"

    def theme(self, page, name):
        """`Light` or `Dark`."""
        self.command(page, "apputils:change-theme", theme=f"JupyterLab {name}")
        page.wait_for_selector(f"body[data-jp-theme-name='JupyterLab {name}']", state="attached")
        page.wait_for_selector("#jupyterlab-splash", state="detached")
