"""The package as a user gets it: outside the checkout, with no extras."""

import json
import subprocess
import sys

import pytest

from tests.support.processes import ROOT

pytestmark = pytest.mark.heavy


def from_a_wheel(folder):
    build = [sys.executable, "-m", "pip", "wheel", "--quiet", "--no-deps", "--wheel-dir", folder]
    subprocess.run([*build, ROOT], check=True)
    return list(folder.glob("omuaa-*.whl"))


def from_git(_):
    # The oldest NumPy that we support is Debian 12's.
    return [f"git+{ROOT.as_uri()}", "numpy==1.24.*"]


@pytest.mark.parametrize("source", [from_a_wheel, from_git])
def test_the_demo_runs(processes, tmp_path, source):
    environment = {k: v for k, v in processes.environment.items() if k != "PYTHONPATH"}

    def run(program, *arguments):
        command = [tmp_path / "venv/bin" / program, *arguments]
        return subprocess.check_output(command, cwd=tmp_path, env=environment)

    subprocess.run([sys.executable, "-m", "venv", tmp_path / "venv"], check=True)
    run("pip", "install", "--quiet", *source(tmp_path))
    assert b"simulate" in run("omuaa", "--help")
    summary = json.loads(run("omuaa", "demo", "--rounds", "50", "--timeout", "300", "--json"))
    assert summary["accuracy"] > 0.85
