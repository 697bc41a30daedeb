"""A run's services as processes on this machine, under mutual TLS: other users can reach loopback too."""

import json
import os
import subprocess
import time
from collections.abc import Mapping, Sequence
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Self

from fleetgate.core import approval, cache, processes
from fleetgate.core.errors import FleetgateError, RunFailedError
from fleetgate.core.files import writing
from fleetgate.federation.server import webhook
from fleetgate.rpc.authority import temporary_certificates
from fleetgate.rpc.identity import Identity
from fleetgate.rpc.service import ANY_LOOPBACK_PORT
from fleetgate.store.catalog import absolute_name
from fleetgate.store.interface import RunStore
from fleetgate.store.settings import VARIABLES

_RESTARTS = 3
_WATCH_SECONDS = 0.1
_RELEASE_SECONDS = 3
_TASK_PREFIX = "FLEETGATE_TASK"  # of the variables that a user's task needs


def _environment() -> dict[str, str]:
    """Without the settings of services that the user runs by hand, such as their certificates and ports."""
    kept = (approval.VARIABLE, cache.VARIABLE, *VARIABLES, webhook.VARIABLE, _TASK_PREFIX)
    return {
        name: value for name, value in os.environ.items() if name.startswith(kept) or not name.startswith("FLEETGATE_")
    }


class _Service:
    def __init__(self, role: str, arguments: Sequence[str], log: Path) -> None:
        self._role, self._arguments, self.log = role, ["--supervised", *arguments], log
        self.restarts = 0
        self.process = self._spawn()

    def _spawn(self) -> processes.Child:
        with writing(self.log):
            self.log.parent.mkdir(parents=True, exist_ok=True)
            log = self.log.open("ab")
        with log:
            module = f"fleetgate_{self._role}"
            return processes.spawn(module, self._arguments, stdout=subprocess.PIPE, stderr=log, env=_environment())

    def restart(self) -> None:
        if self.restarts == _RESTARTS:
            raise self.failure()
        processes.end(self.process)
        self.restarts += 1
        self.process = self._spawn()

    def address(self) -> str:
        """Wait until it is listening. A restart takes the same port."""
        announced = self._next_announcement()
        if "address" not in announced:
            raise self.failure(announced)
        self._arguments.append(f"--listen={announced['address']}")
        return announced["address"]

    def failure(self, announced: dict[str, str] | None = None) -> FleetgateError:
        """Why it ended."""
        while announced is None or "address" in announced:
            announced = self._next_announcement()
        code = self.process.wait()
        if "error" not in announced:
            return RunFailedError(f"the {self.log.stem} process {processes.describe_exit(code)}; see {self.log}")
        error = FleetgateError(announced["error"])
        error.exit_code = code
        return error

    def _next_announcement(self) -> dict[str, str]:
        assert self.process.stdout
        return dict(json.loads(self.process.stdout.readline() or "{}"))


class LocalServices:
    """One service is the leader: it holds the run's lease, and exits when the run ends."""

    def __init__(self, store: RunStore, logs: Path, identities: Mapping[str, Identity]) -> None:
        """`identities` has each service by its name, which also names its log."""
        self._store, self._logs, self._identities = store, logs.resolve(), identities
        self._services: list[_Service] = []
        self._leader: _Service | None = None

    def __enter__(self) -> Self:
        self._cleanup = ExitStack()
        folders = self._cleanup.enter_context(temporary_certificates(list(self._identities.values())))
        self._tls = dict(zip(self._identities, folders, strict=True))
        return self

    def __exit__(self, *exception: object) -> None:
        with self._cleanup:
            # Given a moment, the leader gives up its lease, and the run can be resumed at once.
            if self._leader:
                self._leader.process.terminate()
                with suppress(subprocess.TimeoutExpired):
                    self._leader.process.wait(_RELEASE_SECONDS)

    def start(self, name: str, *arguments: str) -> _Service:
        tls, log = f"--tls={self._tls[name]}", self._logs / f"{name}.log"
        service = _Service(self._identities[name].role, [*arguments, tls], log)
        self._services.append(service)
        self._cleanup.callback(lambda: processes.end(service.process))
        return service

    def start_server(self, name: str, *arguments: str) -> str:
        """Returns its address."""
        return self.start(name, *arguments, f"--listen={ANY_LOOPBACK_PORT}").address()

    def start_leader(self, name: str, overrides: Sequence[str], *arguments: str) -> str:
        """Returns its address."""
        run = [f"--only={absolute_name(self._store)}", *(f"--set={override}" for override in overrides)]
        self._leader = self.start(name, *run, *arguments, f"--listen={ANY_LOOPBACK_PORT}")
        return self._leader.address()

    def wait(self, *, restart_leader: bool = False) -> None:
        """Until the run has ended. Any other service that dies is restarted; the leader, if asked and it was killed."""
        leader = self._leader
        assert leader
        while (code := leader.process.poll()) != 0:
            if code is not None:
                if code > 0 or not restart_leader:
                    raise leader.failure()
                leader.restart()
            for service in self._services:
                if service is not leader and service.process.poll():
                    service.restart()
            time.sleep(_WATCH_SECONDS)
        if not self._store.status().final:
            raise RunFailedError(f"the {leader.log.stem} process was told to stop")
