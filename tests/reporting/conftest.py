import shutil

import pytest

from jaxcap.reporting.page import render

QUIET = ["--disable-gpu", "--disable-quic", "--no-first-run", "--disable-background-networking"]
QUIET += ["--disable-component-update", "--disable-sync"]


@pytest.fixture(scope="package")
def browser():
    if not (chromium := shutil.which("chromium") or shutil.which("chromium-browser")):
        pytest.skip("needs chromium")
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium, args=QUIET)


@pytest.fixture(scope="package")
def tab(browser):
    page = browser.new_page()
    page.set_default_timeout(20_000)
    return page


@pytest.fixture
def show(tab, tmp_path):
    """Opens a report or its file. The test fails if the page errs or asks for anything else."""
    problems, opened = [], []

    def on_request(request):
        if not request.url.startswith("data:") and request.url not in opened:
            problems.append(request.url)

    listeners = {
        "request": on_request,
        "pageerror": lambda error: problems.append(error),
        "console": lambda message: message.type == "error" and problems.append(message.text),
    }

    def open_page(report=None, path=tmp_path / "report.html"):
        if report:
            path.write_bytes(render(report))
        opened.append(path.as_uri())
        tab.mouse.move(0, 0)
        tab.goto(path.as_uri())
        return tab

    for event, listener in listeners.items():
        tab.on(event, listener)
    yield open_page
    for event, listener in listeners.items():
        tab.remove_listener(event, listener)
    assert not problems
