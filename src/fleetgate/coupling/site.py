"""A client on a machine of its own, which reads only its own file and dials the server."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
from threadpoolctl import threadpool_limits

from fleetgate.core.errors import InputError
from fleetgate.coupling.attention import Weights
from fleetgate.coupling.client import Client
from fleetgate.coupling.config import CouplingConfig, joined_config
from fleetgate.coupling.estimators import estimator_sha256
from fleetgate.coupling.meeting import Say, Stage
from fleetgate.coupling.problem import ClientData, Timeline
from fleetgate.coupling.rpc import RemoteServer
from fleetgate.coupling.sensors.clients import OwnTable
from fleetgate.coupling.sensors.table import named
from fleetgate.federation.interfaces import PeerAwayError
from fleetgate.report.wording import counted
from fleetgate.rpc.channels import Peer, retrying


class Site:
    def __init__(
        self, name: str, path: Path, config: CouplingConfig, folders: Sequence[str], allow_full_state: bool, say: Say
    ) -> None:
        """What is wrong with the file or the estimator's name shows here, before any server is there."""
        self._name, self._config, self._folders, self._say = name, config, folders, say
        self._allow_full_state, self._joins, self._told_at = allow_full_state, 0, -1
        estimator_sha256(config, folders)
        # Its notes quote cells, so they stay on this machine, as its errors do.
        self._table = OwnTable(name, path, config, lambda note: say(f"note: {note}"))

    def take_part(self, peer: Peer, patience: float) -> tuple[str, Weights]:
        """The stored fit's id, and this client's weights. If the server is lost, it joins again and starts afresh."""

        def attempt() -> tuple[str, Weights]:
            try:
                server = RemoteServer(peer, self._name)
                self._joins += 1
                with server.alive(), threadpool_limits(1), np.errstate(all="ignore"):
                    return self._train(server)
            except PeerAwayError as error:
                if self._told_at != self._joins:
                    self._told_at = self._joins
                    self._say(f"Waiting, since {error}")
                raise

        return retrying(attempt, patience, lambda: self._joins)

    def _train(self, server: RemoteServer) -> tuple[str, Weights]:
        config = joined_config(self._config, server.config)
        self._say(f"Joined as {self._name}; waiting for the others")
        rows, follows = server.align(self._table.stamps())
        timeline = Timeline.of(follows, config.train_share)
        observed = self._table.observed(rows, timeline)
        client = Client(ClientData(config, timeline, server.number, observed, self._folders))
        size, columns = client.states.shape[1], counted(len(observed.columns), "column")
        if size >= len(observed.columns) and not self._allow_full_state:
            fewer = f"--set latents={len(observed.columns) - 1}, or " * (len(observed.columns) > 1)
            raise InputError(
                f"a state of {counted(size, 'value')} would give the {columns} of {self._name} away to the server, "
                f"so none was sent. Pass {fewer}--allow-full-state if the server may know them"
            )
        self._say(f"Sending a state of {counted(size, 'value')} for {columns}: {named(observed.columns)}")
        client.introduce(server)
        weights = client.train(server)
        return server.wait_until(Stage.STORED), weights
