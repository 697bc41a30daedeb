"""The in-process transport: the same inbox, site and evaluator as over gRPC, joined by plain calls."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager

from fleetgate.core.pool import WorkerPool
from fleetgate.federation.client.memory import ClientMemory
from fleetgate.federation.client.site import Site
from fleetgate.federation.config import RunConfig
from fleetgate.federation.evaluator import PoolEvaluator
from fleetgate.federation.server.inbox import Inbox
from fleetgate.federation.server.runner import run_to_end
from fleetgate.store.interface import RunStore


@contextmanager
def hosting_clients(inbox: Inbox, pool: WorkerPool, memory: ClientMemory) -> Iterator[None]:
    site = Site(inbox.config, range(inbox.config.client_count), inbox, pool, memory)
    threading.Thread(target=site.serve, daemon=True).start()
    try:
        yield
    finally:
        inbox.finish()


def run_in_process(store: RunStore, config: RunConfig, memory: ClientMemory, workers: int) -> None:
    inbox = Inbox(store.header.run_id, config, local=True)
    with WorkerPool(workers, config.operation) as pool, hosting_clients(inbox, pool, memory):
        run_to_end(store, config, inbox, PoolEvaluator(config, pool))
