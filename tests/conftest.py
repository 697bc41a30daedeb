import os
from collections import Counter

# Before NumPy and PyTorch load: the tests share the cores with the workers that they start.
for name in ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"):
    os.environ[name] = "1"

import pytest  # noqa: E402
from hypothesis import settings  # noqa: E402

from fleetgate.federation.pool import WorkerPool  # noqa: E402
from server_support import MISSING  # noqa: E402

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def pool():
    with WorkerPool(2) as workers:
        yield workers


def pytest_terminal_summary(terminalreporter):
    reasons = Counter(report.longrepr[2] for report in terminalreporter.stats.get("skipped", []))
    if missing := {reason: count for reason, count in reasons.items() if MISSING in reason}:
        terminalreporter.section("NOT TESTED", sep="!", red=True, bold=True)
        for reason, count in missing.items():
            terminalreporter.line(f"{count} tests: {reason}", red=True)
        terminalreporter.line("Install those programs, or micromamba, and run `make test` again.", red=True)


def pytest_addoption(parser):
    parser.addoption("--long-chaos", type=int, metavar="SEED", help="play the long chaos run, on the twin")
