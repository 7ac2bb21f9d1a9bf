import shutil
import subprocess
import sys
from contextlib import ExitStack

import pytest
from playwright.sync_api import expect, sync_playwright

from tests.page.browsing import Tab
from tests.server.serving import TOKEN, in_thread
from turnlog.adapters.server import create_app

_PATIENCE_MS = 20_000


@pytest.fixture(scope="package")
def browser():
    """For this package alone: while Playwright runs, it keeps an event loop on this thread."""
    chromium = shutil.which("chromium") or shutil.which("chromium-browser")
    if not chromium:
        pytest.skip("needs chromium on PATH")
    expect.set_options(timeout=_PATIENCE_MS)
    with sync_playwright() as driver:
        yield driver.chromium.launch(executable_path=chromium)


@pytest.fixture(scope="package")
def demo_store(tmp_path_factory):
    store = tmp_path_factory.mktemp("demo") / "demo.db"
    subprocess.run([sys.executable, "-m", "turnlog", "demo", "--keep", store], check=True)
    return store


@pytest.fixture
def log(opened, provider, path, request):
    if "demo" in request.fixturenames:
        shutil.copy(request.getfixturevalue("demo_store"), path)
    return opened(model=provider.model(), retries=0)


@pytest.fixture
def chat(log):
    return log.conversation("chat")


@pytest.fixture
def demo(log):
    return log.find("demo")


@pytest.fixture
def visit(browser, log):
    """Serves a log and opens it in a new browser profile. Any console error fails the test."""
    tabs = []
    with ExitStack() as stack:

        def open_tab(fragment="", log=log, token=TOKEN, app=None, prefix="", **profile):
            url = stack.enter_context(in_thread(app or create_app(log, token=TOKEN)))
            context = stack.enter_context(browser.new_context(**{"locale": "en-GB", **profile}))
            context.set_default_timeout(_PATIENCE_MS)
            tabs.append(Tab(context.new_page(), f"{url}{prefix}/"))
            tabs[-1].page.goto(f"{url}{prefix}/?token={token}{fragment}")
            return tabs[-1]

        yield open_tab
        assert [problem for tab in tabs for problem in tab.unexpected_problems()] == []
