"""The aggregator's parts, wired together."""

import logging
import os
import threading
from collections.abc import Sequence
from pathlib import Path

import grpc

from fleetgate.core import approval
from fleetgate.core.errors import InputError, StorageError
from fleetgate.core.files import check_writable
from fleetgate.federation.config_file import load_config, stored_config
from fleetgate.federation.definition import define_run
from fleetgate.federation.server.dispatch import Dispatcher
from fleetgate.federation.server.handouts import HandoutDesk
from fleetgate.federation.server.host import Host
from fleetgate.federation.server.monitor import Monitor
from fleetgate.federation.server.orders import find_run, submit_once
from fleetgate.federation.server.webhook import Webhook
from fleetgate.rpc import counters, service
from fleetgate.rpc.aggregator import AggregatorServicer
from fleetgate.rpc.channels import peers, serving
from fleetgate.rpc.endpoints import serving_metrics, serving_probes
from fleetgate.rpc.evaluator import RemoteEvaluator
from fleetgate.rpc.guard import Guard
from fleetgate.rpc.metrics import Computed
from fleetgate.rpc.operator import OperatorServicer
from fleetgate.rpc.run_metrics import PhaseClock, aggregator_metrics
from fleetgate.rpc.security import Security
from fleetgate.rpc.signing import signer
from fleetgate.scenarios.streams import MAX_SLOTS
from fleetgate.store.catalog import open_catalog
from fleetgate.store.embedded import EmbeddedStore
from fleetgate.store.lifecycle import RunDefinition
from fleetgate.store.settings import store_settings

# A waiting poll holds a thread, and each client may be a site of its own. Threads start only as they are needed.
_THREADS = MAX_SLOTS + 64
_RETRY_SECONDS = 2.0
log = logging.getLogger(__name__)


def first_run(file: Path | None, preset: str | None, overrides: Sequence[str], rules: Path) -> RunDefinition | None:
    if file or preset:
        return define_run(load_config(file, preset or None, overrides), [*([file.parent] if file else []), rules])
    if overrides:
        raise InputError("--set goes with --preset or --config")
    return None


class Aggregator:
    def __init__(self, evaluators: str, runs: Path, security: Security) -> None:
        Webhook()  # a bad address would otherwise fail each run as it is taken up
        replicas = peers(evaluators, security)
        self._runs, self._security, self._guard = runs, security, Guard(security)
        self._catalog = open_catalog(store_settings(os.environ, security.allow_plaintext), runs)
        self._host = Host(lambda config: RemoteEvaluator(config, replicas), PhaseClock(), signer(security))

    def play_only(self, run: str, overrides: Sequence[str], listen: str) -> None:
        """For `fleetgate run`: one run, by its absolute folder or its id, and no operators."""
        store = EmbeddedStore(Path(run)) if Path(run).is_absolute() else find_run(self._catalog, run)

        def play() -> None:
            with store.lease(self._host.halt) as lease:
                self._host.play(store, lease, stored_config(store.header, overrides), local=True)

        for_sites = AggregatorServicer(lambda: self._host.inbox, self._guard)
        with serving(listen, for_sites.register, _THREADS, self._security) as address:
            service.announce(address=address)
            service.until_stopped(play, self._host.close)

    def serve(
        self, first: RunDefinition | None, rules: Path, listen: str, metrics: str | None, probes: str | None
    ) -> None:
        if not rules.is_dir():
            raise InputError(f"--rules {rules} is no folder")
        # Operators choose what is played. A run that they resume may still point to folders that are not ours.
        approval.approve(approval.ANY_NAME, [rules, Path()])
        if not self._catalog.connections:
            check_writable(self._runs / "probe")
        dispatcher, monitor = Dispatcher(self._catalog, self._host), Monitor(self._catalog)

        def register(server: grpc.Server) -> None:
            desk = HandoutDesk(self._catalog, lambda: self._host.inbox)
            AggregatorServicer(lambda: self._host.inbox, self._guard, desk).register(server)
            OperatorServicer(dispatcher, [rules], self._guard).register(server)

        def work() -> None:
            if first:
                self._submit(first)
            dispatcher.serve()

        threading.Thread(target=monitor.follow, args=(self._host.closing,), daemon=True).start()
        own = [counters.CALLS_REFUSED, counters.UPLOADS_REFUSED, counters.PHASE_SECONDS]
        collectors = [*own, Computed(lambda: aggregator_metrics(dispatcher, monitor))]
        with (
            serving(listen, register, _THREADS, self._security) as address,
            serving_metrics(
                metrics, "aggregator", self._security, collectors, self._guard, lambda: monitor.certificates
            ),
            serving_probes(probes, lambda: monitor.ready),
        ):
            log.info("serving", extra={"address": address, "store": self._catalog.place})
            service.announce(address=address)
            service.until_stopped(work, self._host.close)

    def _submit(self, first: RunDefinition) -> None:
        """The store may start after us."""
        while not self._host.closing.is_set():
            try:
                return submit_once(self._catalog, first, "start-up")
            except StorageError as error:
                log.error("%s", error)
                self._host.closing.wait(_RETRY_SECONDS)
        return None
