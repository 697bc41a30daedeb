"""A peer run by plain calls, with the same steps and the same records as over gRPC."""

from collections.abc import Callable, Iterator
from operator import attrgetter
from pathlib import Path

from fleetgate.core.pool import WorkerPool
from fleetgate.peer import jobs, runs
from fleetgate.peer.checkpoints import Checkpoints
from fleetgate.peer.config import PeerConfig
from fleetgate.peer.coordinator import Coordinator
from fleetgate.peer.jobs import Checkpoint, LocalUpdate
from fleetgate.peer.messages import Offer
from fleetgate.peer.records import Entry
from fleetgate.store.interface import RunStore


def unstored(config: PeerConfig, sends: Callable[[LocalUpdate], Offer] = attrgetter("offer")) -> Iterator[Entry]:
    """Every round of a run that keeps nothing. `sends` gives what a server's neighbours get, and so can make it lie."""
    coordinator = Coordinator(config)
    last: dict[int, Checkpoint] = {}
    for t in range(config.rounds):
        updates = [jobs.train(config, i, t, last.get(i)) for i in range(config.servers)]
        for i, own in enumerate(updates):
            last[i] = jobs.mix(config, own, {j: sends(updates[j]) for j in coordinator.senders(i)}, t)
        yield coordinator.close({i: checkpoint.report for i, checkpoint in last.items()})


def play_in_process(store: RunStore, config: PeerConfig, folder: Path, pool: WorkerPool) -> None:
    """`folder` holds the servers' checkpoints. A round that a server has already played is not played again."""
    with runs.playing(store, config) as (coordinator, record):
        servers = [Checkpoints(folder, store.header.run_id, i) for i in range(config.servers)]
        for t in range(coordinator.round, config.rounds):
            last = [checkpoints.latest() for checkpoints in servers]
            due = [i for i, before in enumerate(last) if not before or before.report.round < t]
            updates = [job.result() for job in [pool.submit(jobs.train, config, i, t, last[i]) for i in due]]
            offers = {i: played.offer for i, checkpoints in enumerate(servers) if (played := checkpoints.load(t))}
            offers |= {own.server: own.offer for own in updates}
            mixing = [
                pool.submit(jobs.mix, config, own, {j: offers.get(j) for j in coordinator.senders(own.server)}, t)
                for own in updates
            ]
            for i, job in zip(due, mixing, strict=True):
                servers[i].save(job.result())
            reports = [report for checkpoints in servers for report in checkpoints.reports(range(t, t + 1))]
            record(coordinator.close({report.server: report for report in reports}))
