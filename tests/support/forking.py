"""Starts Fleetgate's programs as forks of a server that has imported them already. As a script, this is that server.

A new interpreter spends one to four seconds on imports, and the tests start many hundreds. A fork too is a process with
its own streams, folder, environment and signals, so nothing leaks from one to the next. But it is the server's child,
not its starter's, and it has loaded everything. So a test of the process tree, or of what a program loads, needs a new
interpreter.
"""

import atexit
import fcntl
import gc
import importlib
import logging
import os
import pkgutil
import runpy
import select
import signal
import socket
import subprocess
import sys
import tempfile
import threading
import traceback
import warnings
from contextlib import contextmanager, suppress
from multiprocessing.connection import Client, Connection
from pathlib import Path
from types import SimpleNamespace

# Holds the server's address. While it is not set, every program gets a new interpreter.
ADDRESS = "TESTS_FORK_SERVER"
# Variables that are read as Python starts or as a library loads, which is over before the fork.
_READ_AT_START = ("PYTHON", "LANG", "LC_", "TZ", "NUMBA_", "OMP_", "CUDA_", "MPL")
_FORKABLE_OPTIONS = {"stdin", "stdout", "stderr", "text", "cwd", "env", "pass_fds", "start_new_session"}

_EVERY_RUN_NEEDS = ["fleetgate.rpc", "fleetgate.cli", "fleetgate.federation.jobs", "scipy.special", "scipy.optimize"]
_SOME_PROGRAMS_NEED = [
    *("scipy.stats", "sklearn.metrics", "statsmodels.regression.linear_model", "fastapi", "uvicorn", "torch._dynamo"),
    *("matplotlib.backends.backend_pdf", "matplotlib.backends.backend_svg", "matplotlib.backends.backend_agg"),
]
# Ray takes over the handling of exceptions as it loads, and the integrations need libraries that may be absent.
_NEVER_LOADED = {"ray", "integrations", "__main__"}


def _start_settings(env):
    return {name: value for name, value in env.items() if name.startswith(_READ_AT_START)}


_SERVERS_SETTINGS = _start_settings(os.environ)


@contextmanager
def fork_server(load_everything):
    """Programs can be asked for at once, and start when it has loaded: after 1.5 s, or 9 s with everything."""
    with tempfile.TemporaryDirectory(prefix="fleetgate-forks-") as folder, socket.socket(socket.AF_UNIX) as listener:
        listener.bind(address := f"{folder}/socket")
        listener.listen(128)
        command = [sys.executable, "-P", __file__, str(listener.fileno()), str(load_everything)]
        with subprocess.Popen(command, stdin=subprocess.PIPE, pass_fds=[listener.fileno()], start_new_session=True):
            listener.close()  # so that requests fail, and do not hang, should the server die
            os.environ[ADDRESS] = address
            try:
                yield
            finally:
                del os.environ[ADDRESS]


def fork_fleetgates_children():
    """From here on, the workers and services that Fleetgate starts from this process are forks too."""
    from fleetgate.core import processes

    processes.subprocess = SimpleNamespace(**vars(subprocess) | {"Popen": popen})


def _is_fleetgates(command):
    """One of its commands, a module as it spawns them, or a script of this folder that wraps one of those."""
    match command:
        case [sys.executable, "-P", "-m", module, *_]:
            return module.startswith("fleetgate")
        case [sys.executable, script, *_]:
            return Path(script).parent == Path(__file__).parent
    return command[0].startswith(str(Path(sys.executable).with_name("fleetgate")))


def popen(command, **options):
    """As `subprocess.Popen`, which it calls for another program, and wherever a fork could behave otherwise."""
    command = [str(word) for word in command]
    env = os.environ if options.get("env") is None else options["env"]
    starts_alike = _start_settings(env) == _SERVERS_SETTINGS and options.keys() <= _FORKABLE_OPTIONS
    if ADDRESS in os.environ and _is_fleetgates(command) and starts_alike:
        return _Fork(command, **options | {"env": env})
    return subprocess.Popen(command, **options)


class _Fork(subprocess.Popen):
    """Popen still makes the pipes and sends the signals. The server starts the process, and says how it ended."""

    def __init__(self, command, **options):
        self._reading = threading.Lock()
        super().__init__(command, **options)

    def _execute_child(self, command, _program, _preexec, _close, pass_fds, cwd, env, _info, _flags, _shell, *rest):
        pipes = stdin, _, _, stdout, _, stderr = rest[:6]  # -1 for a stream that is inherited
        streams = [own if given == -1 else given for own, given in enumerate((stdin, stdout, stderr))]
        folder = str(Path(cwd or ".").resolve(strict=True))
        self._server = Client(os.environ[ADDRESS])
        self._server.send((command, folder, {name: str(value) for name, value in env.items()}, [0, 1, 2, *pass_fds]))
        with socket.fromfd(self._server.fileno(), socket.AF_UNIX, socket.SOCK_STREAM) as link:
            socket.send_fds(link, [b"."], [*streams, *pass_fds])
        self.pid = self._server.recv()
        self._close_pipe_fds(*pipes)

    def poll(self):
        with self._reading:
            if self.returncode is None and self._server.poll():
                self.returncode = self._server.recv()
        return self.returncode

    def wait(self, timeout=None):
        if self.poll() is None:
            self._server.poll(timeout)
        if self.poll() is None:
            raise subprocess.TimeoutExpired(self.args, timeout)
        return self.returncode


def _load_package(package):
    for module in pkgutil.iter_modules(package.__path__, f"{package.__name__}."):
        if module.name.rpartition(".")[2] not in _NEVER_LOADED:
            with suppress(Exception):  # it is for the program that needs this module to fail
                loaded = importlib.import_module(module.name)
                if module.ispkg:
                    _load_package(loaded)


def _load(everything):
    for name in _EVERY_RUN_NEEDS:
        importlib.import_module(name)
    importlib.import_module("numba").njit(lambda: None)()  # most of Numba loads at its first use
    if everything:
        _load_package(importlib.import_module("fleetgate"))
        for name in _SOME_PROGRAMS_NEED:
            importlib.import_module(name)
    logging.basicConfig(handlers=[], level=logging.WARNING, force=True)  # as in a new interpreter
    fork_fleetgates_children()
    gc.freeze()  # or a fork's first collection would copy all this memory


def _serve(listener):
    """Returns in each fork, with its request. The server itself ends, with its forks, when standard input closes."""
    starters = {}  # by the fork's process id

    def report_exits(*_):
        with suppress(ChildProcessError):
            while (ended := os.waitpid(-1, os.WNOHANG))[0]:
                with suppress(OSError), starters.pop(ended[0]) as starter:
                    starter.send(os.waitstatus_to_exitcode(ended[1]))

    signal.signal(signal.SIGCHLD, report_exits)
    while sys.stdin not in select.select([listener, sys.stdin], [], [])[0]:
        signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGCHLD])  # until the fork is among `starters`
        with suppress(EOFError, ConnectionError), listener.accept()[0] as link:  # a starter may be killed at any time
            starter = Connection(os.dup(link.fileno()))
            request = starter.recv()
            descriptors = socket.recv_fds(link, 1, 16)[1]
            if (pid := os.fork()) == 0:
                for connection in (listener, starter, *starters.values()):
                    connection.close()
                return (*request, descriptors)
            starters[pid] = starter
            for descriptor in descriptors:
                os.close(descriptor)
            starter.send(pid)
        signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGCHLD])
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    for pid in starters:
        os.kill(pid, signal.SIGKILL)
    os._exit(0)


def _start_afresh(folder, env, numbers, descriptors):
    """Give this fork what a new interpreter would have. Each descriptor gets the number that its starter knows."""
    os.setsid()
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    signal.pthread_sigmask(signal.SIG_SETMASK, [])
    out_of_the_way = [fcntl.fcntl(descriptor, fcntl.F_DUPFD, max(numbers) + 1) for descriptor in descriptors]
    for descriptor in descriptors:
        os.close(descriptor)
    for descriptor, number in zip(out_of_the_way, numbers, strict=True):
        os.dup2(descriptor, number)
        os.close(descriptor)
    sys.stdin = os.fdopen(0, closefd=False)
    sys.stdout = os.fdopen(1, "w", errors=sys.stdout.errors, closefd=False)
    sys.stderr = os.fdopen(2, "w", buffering=1, errors=sys.stderr.errors, closefd=False)
    os.chdir(folder)
    os.environ.clear()
    os.environ.update(env)
    tempfile.tempdir = None
    sys.modules["numpy"].random.seed()


def _run(command):
    """Returns the exit code that Python would give."""
    try:
        if command[1:3] == ["-P", "-m"]:
            sys.argv = command[3:]
            warnings.filterwarnings("ignore", ".* found in sys.modules", RuntimeWarning)
            runpy.run_module(sys.argv[0], run_name="__main__", alter_sys=True)
        else:
            sys.argv = command[1:] if command[0] == sys.executable else command
            runpy.run_path(sys.argv[0], run_name="__main__")
    except SystemExit as stop:
        if isinstance(stop.code, int | None):
            return stop.code or 0
        print(stop.code, file=sys.stderr)
        return 1
    except BaseException:
        traceback.print_exc()
        return 1
    return 0


def _main(listener, load_everything):
    before = set(os.environ)
    _load(load_everything == "True")
    set_by_imports = {name: value for name, value in os.environ.items() if name not in before}
    set_by_imports[ADDRESS] = (listening := socket.socket(fileno=int(listener))).getsockname()
    command, folder, env, numbers, descriptors = _serve(listening)
    _start_afresh(folder, set_by_imports | env, numbers, descriptors)
    code = _run(command)
    # Python's own way out, less the unloading of every library.
    threading._shutdown()
    atexit._run_exitfuncs()
    for stream in (sys.stdout, sys.stderr):
        with suppress(OSError):
            stream.flush()
    os._exit(code)


if __name__ == "__main__":
    _main(*sys.argv[1:])
