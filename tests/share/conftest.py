from contextlib import contextmanager

import pytest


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
            page.wait_for_function("() => [...document.querySelectorAll('[data-mount]')].every(m => m.firstChild)")
            yield page
            assert page.locator(".pn-status.error").all_inner_texts() == []
            assert faults == []
        finally:
            context.close()

    return opened
