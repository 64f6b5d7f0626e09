"""The system's Chromium, driven by Playwright."""

import shutil
from contextlib import contextmanager

from tests.support.processes import PATIENCE

QUIET = [
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-quic",
    "--disable-sync",
    "--no-first-run",
]


@contextmanager
def chromium():
    """Keep it to one test: while it is open, Playwright's event loop holds the thread."""
    from playwright.sync_api import expect, sync_playwright

    expect.set_options(timeout=PATIENCE * 1000)
    program = shutil.which("chromium") or shutil.which("chromium-browser")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program, args=QUIET)


def log_in(browser, server, name, password, **options):
    """A page at the console's dashboard."""
    context = browser.new_context(
        **{"base_url": server.url, "viewport": {"width": 1360, "height": 860}, **options}
    )
    context.set_default_timeout(PATIENCE * 1000)
    page = context.new_page()
    page.goto("/admin/")
    page.get_by_label("User name").fill(name)
    page.get_by_label("Password").fill(password)
    page.get_by_role("button", name="Log in").click()
    page.wait_for_selector(".topbar")
    return page
