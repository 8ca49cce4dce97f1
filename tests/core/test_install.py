"""profnb works outside the checkout. The dependencies are this environment's, so nothing is downloaded."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
JOB = """
import socket, sys, profnb
def refuse(*args): raise AssertionError("network")
socket.socket.connect = refuse
from profnb.samples import BUNDLED
run, base = (profnb.open(profnb.sample(name)) for name in ("regressed", "baseline"))
print(profnb.__file__.startswith(sys.argv[1]), (BUNDLED / "notebooks" / "tour.ipynb").exists())
print(run.view.ops(baseline=base).frame.op_type[0])
"""


def pip(*arguments):
    subprocess.run([sys.executable, "-m", "pip", *arguments, "--quiet", "--no-deps", "--no-index"], check=True)


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_installed_outside_the_checkout(tmp_path, source):
    if source == "wheel":
        pip("wheel", ROOT, "--no-build-isolation", "--wheel-dir", tmp_path)
        package = next(tmp_path.glob("*.whl"))
    elif (ROOT / ".git").exists() and shutil.which("git"):
        package = f"git+{ROOT.as_uri()}"
    else:
        pytest.skip("this is not a git checkout")
    site = tmp_path / "site"
    pip("install", package, "--no-build-isolation", "--no-compile", "--target", site)
    env = {**os.environ, "PYTHONPATH": str(site)}
    job = subprocess.run([sys.executable, "-c", JOB, site], cwd=tmp_path, env=env, capture_output=True, text=True)
    assert job.stdout.split() == ["True", "True", "MatMulV2"], job.stderr
