import os
import shutil
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest
import tiny
import torch
from hypothesis import settings

import lmchoice
from lmchoice.cli.main import main

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=60)
settings.load_profile("seeded")

SMOL = "HuggingFaceTB/SmolLM2-135M-Instruct"

collect_ignore = [] if torch.cuda.is_available() else ["cuda"]


@pytest.fixture(scope="session")
def smol():
    return lmchoice.load(SMOL, device="cpu", precision="float32")


@pytest.fixture(scope="session")
def tiny_folder(tmp_path_factory):
    return tiny.save(tmp_path_factory.mktemp("llama"))


@pytest.fixture(scope="session")
def tiny_model(tiny_folder):
    return lmchoice.load(tiny_folder)


@pytest.fixture(scope="session")
def thinker_folder(tmp_path_factory):
    return tiny.save_thinker(tmp_path_factory.mktemp("thinker"))


@pytest.fixture(scope="session")
def shared():
    """Outside data that the repository may not hold."""
    folder = Path(__file__).parents[2] / "shared" / "data"
    if not folder.is_dir():
        pytest.skip("the outside data in ../shared is absent")
    return folder


@pytest.fixture
def cli(monkeypatch, capsys):
    """Run the command in this process. An uncaught error fails the test, as a traceback should."""

    def run(*arguments):
        monkeypatch.setattr(sys, "argv", ["lmchoice", *map(str, arguments)])
        monkeypatch.setattr(os, "environ", os.environ.copy())
        monkeypatch.setattr("gc.freeze", lambda: None)
        capsys.readouterr()
        with pytest.raises(SystemExit) as ended:
            main()
        out, err = capsys.readouterr()
        return SimpleNamespace(status=ended.value.code, out=out, err=err)

    return run


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    """CI has everything that a test could lack, so there a skip is a failure."""
    report = yield
    if report.skipped and os.environ.get("LMCHOICE_NO_SKIPS"):
        report.outcome = "failed"
        report.longrepr = f"skipped where nothing may be: {report.longrepr}"
    return report


@pytest.fixture(scope="session")
def browser():
    from playwright.sync_api import sync_playwright

    if (chromium := shutil.which("chromium") or shutil.which("chromium-browser")) is None:
        pytest.skip("Chromium is not on PATH")
    with sync_playwright() as playwright:
        quiet = ["--disable-background-networking", "--disable-component-update"]
        yield playwright.chromium.launch(executable_path=chromium, args=quiet)


@pytest.fixture
def open_report(browser):
    """Open a folder's page offline. The test fails if it errs, or asks for anything."""
    context, problems = browser.new_context(offline=True), []

    def open_page(folder):
        page = context.new_page()
        page.on("pageerror", problems.append)
        page.on("dialog", problems.append)
        page.on("console", lambda message: problems.append(message.text))
        page.on("request", lambda r: r.url.endswith("/report.html") or problems.append(r.url))
        page.goto((folder / "report.html").as_uri())
        return page

    yield open_page
    context.close()
    assert not problems
