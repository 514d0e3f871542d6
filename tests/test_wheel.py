import os
import subprocess
import sys
from pathlib import Path

import pytest

CHECKOUT = Path(__file__).parents[1]


def run(*command, **options):
    done = subprocess.run(command, capture_output=True, text=True, check=False, **options)
    assert done.returncode == 0, done.stderr
    return done.stdout


@pytest.fixture
def installed(tmp_path):
    """Runs a command in an empty folder, with a freshly built wheel ahead of the checkout."""
    pip = (sys.executable, "-m", "pip")
    run(*pip, "wheel", "--no-deps", "--no-index", "--no-build-isolation", "--wheel-dir", tmp_path, CHECKOUT)
    run(*pip, "install", "--no-deps", "--no-index", "--target", tmp_path / "site", *tmp_path.glob("*.whl"))
    (tmp_path / "work").mkdir()
    environment = {**os.environ, "PYTHONPATH": str(tmp_path / "site")}
    return lambda *command, cwd=tmp_path / "work": run(sys.executable, *command, cwd=cwd, env=environment)


def test_the_wheel_works_outside_the_checkout(installed, tmp_path):
    command, work = tmp_path / "site/bin/aetlab", tmp_path / "work"
    assert str(tmp_path / "site") in installed("-c", "import aetlab.support.places as p; print(p.shipped('notebooks'))")
    installed(command, "attack", "demo", "--source", "tiny-vit", "--attack", "swift", "--limit", "1", "--out", "run")
    assert len(list(work.glob("run/images/*.png"))) == 1

    installed(command, "init", "mine")
    assert "01_motivation" in installed(
        "-c", "from aetlab.report import saved as s; print(s.notebooks_in(s.find('bench')))"
    )
    front = work / "mine/notebooks/00_overview.ipynb"
    front.write_text(front.read_text().replace("What holds?", "My own title"))
    installed(command, "reproduce", "--profile", "smoke", "--only", "00,02", cwd=work / "mine")
    assert "My own title" in (work / "mine/outputs/smoke/index.html").read_text()
    assert "on stand-ins" in (work / "mine/outputs/smoke/00_overview.html").read_text()
