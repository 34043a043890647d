import shutil

import pytest
from playwright.sync_api import expect, sync_playwright

from support.servers import IS_WINDOWS

expect.set_options(timeout=30_000)


@pytest.fixture
def page():
    chromium = shutil.which("chromium") or shutil.which("google-chrome")
    if IS_WINDOWS and not (
        chromium := shutil.which("msedge", path=r"C:\Program Files (x86)\Microsoft\Edge\Application")
    ):
        pytest.skip("Edge is not installed")
    assert chromium, "Chromium is not installed. scripts/test installs it."
    with sync_playwright() as playwright:
        # No name resolves, so neither the page nor the browser itself can reach another host.
        browser = playwright.chromium.launch(
            executable_path=chromium, args=["--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"]
        )
        opened, problems = browser.new_page(), []
        opened.on("pageerror", problems.append)
        opened.on("console", lambda line: "Content Security Policy" in line.text and problems.append(line.text))
        opened.on(
            "request", lambda request: request.url.startswith("http://127.0.0.1:") or problems.append(request.url)
        )
        yield opened
        browser.close()
    assert problems == []
