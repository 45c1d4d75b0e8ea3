"""Installed outside the checkout."""

import shutil
import sys

import pytest

from tests.support.api import Api
from tests.support.processes import ROOT, eventually

UV = (sys.executable, "-m", "uv")


@pytest.mark.parametrize("origin", ["wheel", "git"])
def test_the_demo_runs_from(origin, spawn, tmp_path):
    def run(*command):
        process = spawn(*command).finish(600)
        assert process.returncode == 0, process.output

    if origin == "wheel":
        run(*UV, "build", "--wheel", "--out-dir", tmp_path, ROOT)
        (package,) = tmp_path.glob("*.whl")
    elif shutil.which("git") and (ROOT / ".git").exists():
        package = f"git+{ROOT.as_uri()}"
    else:
        pytest.skip("needs git, and a clone")
    run(*UV, "venv", "--python", sys.executable, "env")
    run(*UV, "pip", "install", "--python", "env", "--constraint", ROOT / "requirements.txt", package)
    (tmp_path / "settings.py").write_text("raise SystemExit('a stranger in the working directory was imported')")

    api = Api(spawn(tmp_path / "env/bin/xchain", "run", "--demo", "--port", 0).url)
    eventually(lambda: api.fetch("blocks/1")[0] == 200)
    assert api.all("token-transfers", block=1)
