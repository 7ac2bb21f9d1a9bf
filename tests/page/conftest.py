import shutil
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import anyio
import pytest

from tests.page.browsing import Tab
from tests.server.serving import TOKEN, in_thread
from turnlog.adapters.demo.play import play
from turnlog.adapters.server import create_app

_PATIENCE_MS = 20_000


@pytest.fixture(scope="package")
def browser():
    """For this package alone: while Playwright runs, it keeps an event loop on this thread."""
    playwright = pytest.importorskip("playwright.sync_api", reason="needs Playwright")
    chromium = shutil.which("chromium") or shutil.which("chromium-browser")
    if not chromium:
        pytest.skip("needs chromium on PATH")
    playwright.expect.set_options(timeout=_PATIENCE_MS)
    with playwright.sync_playwright() as driver:
        yield driver.chromium.launch(executable_path=chromium)


@pytest.fixture
def log(opened, provider):
    return opened(model=provider.model(), retries=0)


@pytest.fixture
def chat(log):
    return log.conversation("chat")


@pytest.fixture
def demo(log):
    with ThreadPoolExecutor(1) as thread:  # this one has Playwright's loop
        return thread.submit(anyio.run, play, log).result()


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
