import compileall
import gc
import hashlib
import os
import shutil
import signal
import tempfile
from collections import Counter
from concurrent.futures import wait
from contextlib import ExitStack
from functools import cache

# Before NumPy and PyTorch load: the tests share the cores with the workers that they start.
for name in ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"):
    os.environ[name] = "1"
# What the tests approve must not become the user's own approvals.
_state = tempfile.TemporaryDirectory(prefix="fleetgate-state-")
os.environ["XDG_STATE_HOME"] = _state.name
# A job in a script's background ignores Ctrl-C, and would pass that on to the commands that the tests interrupt.
signal.signal(signal.SIGINT, signal.default_int_handler)

import pytest  # noqa: E402
from filelock import FileLock  # noqa: E402
from hypothesis import HealthCheck, settings  # noqa: E402

from fleetgate.core.pool import WorkerPool  # noqa: E402
from fleetgate.federation import jobs  # noqa: E402
from fleetgate.federation.config_file import load_config  # noqa: E402
from fleetgate.federation.definition import initial_model  # noqa: E402
from fleetgate.federation.interfaces import Assignment  # noqa: E402
from fleetgate.store.embedded import EmbeddedStore  # noqa: E402
from support import forking  # noqa: E402
from support.federation import create, play  # noqa: E402
from support.servers import MISSING, ROOT, StoreServers  # noqa: E402

# The folders with the longest files, which run first so that no core idles while the last file ends.
SLOWEST_FIRST = ("sim/twin", "study", "services", "cli", "dashboard", "deploy", "peer", "sim", "learn", "coupling")

settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, suppress_health_check=[HealthCheck.too_slow]
)
settings.load_profile("seeded")


def pytest_configure(config):
    config.option.loadscopereorder = False  # which would put files with few tests last, and those are the long ones


def pytest_collection_modifyitems(items):
    folders = [ROOT / "tests" / folder for folder in (*SLOWEST_FIRST, "")]

    @cache
    def rank(path):
        return next((place for place, folder in enumerate(folders) if path.is_relative_to(folder)), 0)

    items.sort(key=lambda item: rank(item.path))


def pytest_collection_finish():
    gc.freeze()  # or every full collection would sweep all the libraries that the tests import


def leads_workers(config):
    return bool(config.getoption("numprocesses", None)) and not hasattr(config, "workerinput")


@pytest.hookimpl(tryfirst=True)
def pytest_sessionstart(session):
    forking.fork_fleetgates_children()
    if hasattr(session.config, "workerinput"):
        return  # a worker uses the fork server of the process that leads it
    for folder in ("src", "services"):
        compileall.compile_dir(ROOT / folder, quiet=2)  # even under PYTHONDONTWRITEBYTECODE
    session.config.add_cleanup((stack := ExitStack()).close)
    stack.enter_context(forking.fork_server(load_everything=leads_workers(session.config)))


@pytest.hookimpl(tryfirst=True)
def pytest_runtestloop(session):
    """Compile the kernels once, while the workers collect. Otherwise each of their many processes would do so."""
    if not leads_workers(session.config):
        return
    small = ["driving.horizon=20", "driving.maps_per_stratum=1"]
    kinds = (["arm=E6", "engine=twin"], ["arm=E6", "ppo.rollout_steps=64"], ["engine=twin"])
    configs = [load_config(None, "smoke", [*small, *kind]) for kind in kinds]
    with WorkerPool(1) as worker:  # one, since they share most kernels
        # A failure is for the tests to report.
        starts = [(config, Assignment("", 0, 0), initial_model(config, config.build_task())) for config in configs]
        wait([worker.submit(jobs.train_and_score, *start) for start in starts])


@pytest.fixture
def new_interpreters(monkeypatch):
    """No program is forked during this test. See `support.forking`."""
    monkeypatch.delenv(forking.ADDRESS)


@pytest.fixture(scope="session")
def pool():
    with WorkerPool(2) as workers:
        yield workers


@pytest.fixture(scope="session")
def built_once(tmp_path_factory, request):
    """`built_once(name, build)` is a folder that `build(folder)` has filled, once for all workers. Only read it."""
    root = tmp_path_factory.getbasetemp()
    if hasattr(request.config, "workerinput"):
        root = root.parent

    def folder_of(name, build):
        folder, done = root / f"shared-{name}", root / f"shared-{name}.done"
        with FileLock(root / f"shared-{name}.lock"):
            if not done.exists():
                shutil.rmtree(folder, ignore_errors=True)  # what a failed build left
                folder.mkdir()
                build(folder)
                done.touch()
        return folder

    return folder_of


@pytest.fixture(scope="session")
def finished_run(built_once, pool, tmp_path_factory):
    """`finished_run(config, folder=None)` is the caller's own copy of that run, which is played once in a session."""

    def copy_of(config, folder=None):
        name = hashlib.sha256(config.model_dump_json().encode()).hexdigest()[:16]
        original = built_once(name, lambda shared: play(create(shared, config), config, pool))
        return EmbeddedStore(shutil.copytree(original, folder or tmp_path_factory.mktemp("run"), dirs_exist_ok=True))

    return copy_of


@pytest.fixture(scope="module")
def servers(tmp_path_factory):
    """For one module, since tests kill and wipe them. A start costs half a second."""
    with StoreServers(tmp_path_factory.mktemp("stores")) as running:
        yield running


def pytest_terminal_summary(terminalreporter):
    reasons = Counter(report.longrepr[2] for report in terminalreporter.stats.get("skipped", []))
    if missing := {reason: count for reason, count in reasons.items() if MISSING in reason}:
        terminalreporter.section("NOT TESTED", sep="!", red=True, bold=True)
        for reason, count in missing.items():
            terminalreporter.line(f"{count} tests: {reason}", red=True)
        terminalreporter.line("Install those programs, or micromamba, and run the tests again.", red=True)


def pytest_addoption(parser):
    parser.addoption("--long-chaos", type=int, metavar="SEED", help="play the long chaos run, on the twin")
