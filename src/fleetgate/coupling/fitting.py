"""One fit, from its clients to its result: in this process, in processes on this machine, or on other machines."""

import hashlib
from collections.abc import Sequence
from concurrent.futures import as_completed
from pathlib import Path
from typing import NamedTuple

import numpy as np
from threadpoolctl import threadpool_limits

from fleetgate.core.pool import WorkerPool
from fleetgate.coupling import runs
from fleetgate.coupling.assessment import assess, centralised_errors
from fleetgate.coupling.attention import Weights
from fleetgate.coupling.client import Client
from fleetgate.coupling.meeting import Meeting
from fleetgate.coupling.problem import ClientData, Problem
from fleetgate.coupling.rpc import RemoteServer, serving_clients
from fleetgate.coupling.server import Server
from fleetgate.rpc.authority import temporary_certificates
from fleetgate.rpc.channels import Peer, retrying
from fleetgate.rpc.identity import Identity
from fleetgate.rpc.security import Security
from fleetgate.rpc.service import ANY_LOOPBACK_PORT
from fleetgate.store.records import FORMAT_VERSION, Row

_PATIENCE_SECONDS = 1800


class Fit(NamedTuple):
    result: Row
    weights: bytes
    clients: list[Client]  # those in this process
    server: Server


def fit(problem: Problem, over_grpc: bool = False) -> Fit:
    """On this machine, which has everyone's rows, and so a centralised baseline."""
    # One thread, as in the clients' processes: a sum that is split over threads may round differently.
    with threadpool_limits(1), np.errstate(all="ignore"):
        clients: list[Client] = []
        if over_grpc:
            server, weights = _train_over_grpc(problem)
        else:
            server = Server(problem.config, problem.timeline, problem.names)
            clients = [Client(data) for data in problem.client_data()]
            for client in clients:
                client.introduce(server)
            weights = [client.train(server) for client in clients]
        return _concluded(server, runs.identity(problem), weights, centralised_errors(problem))._replace(
            clients=clients
        )


def fit_of_sites(meeting: Meeting, patience: float) -> Fit:
    """With clients that join from elsewhere. They keep their rows, and their weights."""
    with threadpool_limits(1), np.errstate(all="ignore"):
        notes = meeting.hold(patience)
        done = _concluded(meeting.server, runs.identity_of_sites(meeting.server), [], None)
    return done._replace(result=done.result | {"source": "Each client's own file", "notes": notes})


def _concluded(server: Server, identity: Row, weights: Sequence[Weights], centralised: Sequence[float] | None) -> Fit:
    owners = {f"client.{m}": own for m, own in enumerate(weights)}
    file = runs.weights_file(owners | {f"server.{m}": head.weights for m, head in server.heads.items()})
    about = {"format_version": FORMAT_VERSION, **identity, "model_sha256": hashlib.sha256(file).hexdigest()}
    return Fit(about | assess(server, centralised), file, [], server)


@np.errstate(all="ignore")
def run_client(data: ClientData, address: str, tls: Path | None) -> Weights:
    """A client's whole training, in a process that is given nobody else's columns."""
    peer = Peer(address, Security(tls, "client"))

    def take_part() -> Weights:
        client, server = Client(data), RemoteServer(peer, data.observed.name)
        client.introduce(server)
        return client.train(server)

    return retrying(take_part, _PATIENCE_SECONDS)


def _train_over_grpc(problem: Problem) -> tuple[Server, list[Weights]]:
    count = len(problem.observed)
    meeting = Meeting(problem.config, {name: number for number, name in enumerate(problem.names)})
    meeting.begin(problem.timeline)
    identities = [Identity("aggregator"), *(Identity("client", frozenset([number])) for number in range(count))]
    with (
        temporary_certificates(identities) as (own, *theirs),
        serving_clients(meeting, ANY_LOOPBACK_PORT, Security(own)) as address,
        WorkerPool(count) as pool,
    ):
        jobs = [pool.submit(run_client, data, address, theirs[data.number]) for data in problem.client_data()]
        for job in as_completed(jobs):
            job.result()  # the first failure ends them all
    return meeting.server, [job.result() for job in jobs]
