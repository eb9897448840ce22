import os
import subprocess

import pytest
from hypothesis import HealthCheck, settings

from tests.support.processes import Processes

os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")

settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, suppress_health_check=[*HealthCheck]
)
settings.load_profile("seeded")


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    return _refuse_skips((yield))


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report():
    return _refuse_skips((yield))


def _refuse_skips(report):
    """CI installs everything, so a skip there is a test that silently never ran."""
    if report.skipped and os.environ.get("OMUAA_FAIL_ON_SKIP"):
        report.outcome, report.longrepr = "failed", f"Skipped in CI: {report.longrepr}"
    return report


@pytest.fixture
def processes(tmp_path):
    """Starts real processes, and ends them with the test."""
    started = Processes(tmp_path)
    yield started
    started.close()


@pytest.fixture
def omuaa(processes):
    """Runs the command to its end, in a scratch folder."""

    def run(*arguments, timeout=240):
        done = subprocess.run(
            processes.command(*arguments),
            cwd=processes.folder,
            env=processes.environment,
            capture_output=True,
            text=True,
            timeout=timeout,
            check=False,
        )
        assert "Traceback" not in done.stderr, done.stderr
        return done

    return run
