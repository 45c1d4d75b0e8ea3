"""Chromium, driven by Playwright, that keeps a list of all that a page did wrong."""

import shutil
from contextlib import contextmanager
from pathlib import Path
from urllib.parse import urlsplit

import pytest
from playwright.sync_api import expect, sync_playwright

PASSWORD = "correct horse 9"
_OFFLINE = ["--disable-gpu", "--disable-quic", "--disable-background-networking", "--disable-component-update"]


@contextmanager
def chromium():
    if not (path := shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")):
        pytest.skip("needs chromium on PATH")
    expect.set_options(timeout=60_000)
    with sync_playwright() as playwright, playwright.chromium.launch(executable_path=path, args=_OFFLINE) as browser:
        yield browser


@contextmanager
def visiting(browser, url, **options):
    """A page, which must log no error and ask no other host."""
    faults = []

    def note_request(request):
        if urlsplit(request.url).netloc != urlsplit(url).netloc:
            faults.append(f"asked for {request.url}")

    with browser.new_context(base_url=url, **options) as context:
        page = context.new_page()
        page.on("console", lambda message: message.type == "error" and faults.append(message.text))
        page.on("pageerror", lambda error: faults.append(str(error)))
        page.on("dialog", lambda dialog: faults.append(f"opened a dialog: {dialog.message}"))
        page.on("request", note_request)
        yield page
    assert faults == []


def make_first_login(page, process):
    page.goto(Path(process.says(r"first login is in (.+)\n")[1]).read_text())
    page.get_by_label("Username").fill("ada")
    page.locator("#id_password1").fill(PASSWORD)
    page.locator("#id_password2").fill(PASSWORD)
    page.get_by_role("button", name="Create the login").click()
    page.wait_for_url("/admin/")
