import os
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest
import tiny
from hypothesis import settings

import lmchoice
from lmchoice.cli.main import main

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=60)
settings.load_profile("seeded")

SMOL = "HuggingFaceTB/SmolLM2-135M-Instruct"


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
