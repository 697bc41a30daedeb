"""Taking a stored run as far as it goes on this machine, and showing its progress."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import TextIO

from fleetgate.audit.report import stored_verdict
from fleetgate.core import approval, terminal
from fleetgate.core.errors import RunFailedError, StorageError
from fleetgate.core.pool import WorkerPool
from fleetgate.core.processes import available_cores
from fleetgate.exporting.tensorboard_log import TensorBoardLog
from fleetgate.federation import text
from fleetgate.federation.client.memory import ClientMemory
from fleetgate.federation.config import RunConfig
from fleetgate.federation.config_file import check_not_diverged, stored_config
from fleetgate.federation.definition import allow_task, check_resumable, note_environment
from fleetgate.federation.inprocess import run_in_process
from fleetgate.federation.progress import work_from
from fleetgate.federation.release_report import reach
from fleetgate.federation.release_text import parent_words, reach_warning
from fleetgate.federation.server.audit_process import auditing
from fleetgate.federation.server.webhook import Webhook
from fleetgate.federation.summary import summarise_run
from fleetgate.federation.trust_report import noise_words
from fleetgate.peer import text as peer_text
from fleetgate.peer.config import stored_peer_config
from fleetgate.peer.inprocess import play_in_process
from fleetgate.peer.runs import check_checkpoints
from fleetgate.peer.tables import summarise_peer_run
from fleetgate.report.blocks import Lines
from fleetgate.report.terminal import to_text
from fleetgate.report.trust import faults_words
from fleetgate.report.wording import Data, arm_words, counted, duration
from fleetgate.rpc.identity import Identity
from fleetgate.rpc.local import LocalServices
from fleetgate.store.code import own_folders
from fleetgate.store.contents import load_model
from fleetgate.store.deleting import CLIENT_STATE, LOGS, SERVER_STATE
from fleetgate.store.interface import RunStore, StoreDownError
from fleetgate.store.records import Row
from fleetgate.workflow.display import RunDisplay
from fleetgate.workflow.runs import local_folder, resumable


def _warn(trouble: str) -> None:
    terminal.err(f"warning: {trouble}. The run is not affected.")


def _tensorboard_updater(store: RunStore, folder: Path | None) -> Callable[[], None]:
    """What brings the TensorBoard logs up to date. Once that fails it warns, and does no more."""
    log = TensorBoardLog(store, folder) if folder else None

    def update() -> None:
        nonlocal log
        try:
            if log:
                log.update()
        except StoreDownError:
            pass  # the run itself reports it, and the next round's update catches up
        except StorageError as error:
            log = None
            _warn(f"the TensorBoard logs stop here: {error}")

    return update


@dataclass(frozen=True)
class Session:
    store: RunStore
    overrides: Sequence[str]
    over_grpc: bool
    workers: int
    stream: TextIO
    each_round: bool = True  # whether it gets a line

    def play_federation(self, sites: int = 1, tensorboard: Path | None = None, accept_reset: bool = False) -> Row:
        """Returns its summary."""
        store = self.store
        config = stored_config(store.header, self.overrides)
        check_not_diverged(store, self.overrides)
        update_logs = _tensorboard_updater(store, tensorboard)
        if not store.status().final:
            store.wait_until_free()
            check_resumable(store, config)
            allow_task(store.header, config)
            # Only after those checks. The run may have stopped before its code first imported some module.
            if folders := own_folders(store.header):
                approval.approve(approval.ANY_NAME, folders)
            memory = ClientMemory(local_folder(store) / CLIENT_STATE, accept_reset=accept_reset)
            memory.check(store.header.run_id, store.rounds_done(), config.find_arm().learner.initial_state())
            describe = partial(text.round_lines, generic_cost=config.generic_cost)
            with (
                resumable(store),
                auditing(store, config, _warn, wait=True),
                self._following(self._introduction(config), describe, update_logs),
            ):
                if self.over_grpc:
                    self._federation_as_services(
                        config.client_count, 1 if config.has_collusion else sites, accept_reset
                    )
                else:
                    run_in_process(store, config, memory, self.workers)
        update_logs()
        return summarise_run(store) | {"audit": stored_verdict(store)}

    def play_peer_run(self) -> Row:
        store, state = self.store, local_folder(self.store) / SERVER_STATE
        config = stored_peer_config(store.header, self.overrides)
        if not store.status().final:
            store.wait_until_free()
            check_checkpoints(store, state)
            how = "over gRPC with mutual TLS" if self.over_grpc else "in-process"
            introduction = [f"{peer_text.about(summarise_peer_run(store))}; {how}"]
            with resumable(store), self._following(introduction, peer_text.round_lines):
                if self.over_grpc:
                    self._peers_as_services(config.servers, state)
                else:
                    with WorkerPool(self.workers) as pool:
                        play_in_process(store, config, state, pool)
        return summarise_peer_run(store)

    def _federation_as_services(self, clients: int, sites: int, accept_reset: bool) -> None:
        sites, folder = min(sites, self.workers, clients), local_folder(self.store).resolve()
        hosted = {f"site-{site}": Identity("client", frozenset(range(site, clients, sites))) for site in range(sites)}
        identities = {"evaluator": Identity("evaluator"), "aggregator": Identity("aggregator"), **hosted}
        # The aggregator reports its own failures, but cannot report that a process died.
        reporting = Webhook().telling_of(RunFailedError, self.store.header.run_id)
        with reporting, LocalServices(self.store, folder / LOGS, identities) as services:
            evaluator = services.start_server("evaluator", f"--workers={self.workers}")
            aggregator = services.start_leader("aggregator", self.overrides, f"--evaluator={evaluator}")
            flags = [f"--aggregator={aggregator}", f"--state={folder / CLIENT_STATE}"]
            if accept_reset:
                flags.append("--accept-multiplier-reset")
            for site, name in enumerate(hosted):
                services.start(name, *flags, f"--workers={len(range(site, self.workers, sites))}")
            services.wait()

    def _peers_as_services(self, servers: int, state: Path) -> None:
        peers = {f"server-{server}": Identity("peer", frozenset([server])) for server in range(servers)}
        identities = {"coordinator": Identity("coordinator"), **peers}
        with LocalServices(self.store, local_folder(self.store) / LOGS, identities) as services:
            coordinator = services.start_leader("coordinator", self.overrides)
            for name in peers:
                services.start(name, f"--coordinator={coordinator}", f"--state={state.resolve()}")
            # The peers go on without the coordinator, so one that was killed is worth another start.
            services.wait(restart_leader=True)

    @contextmanager
    def _following(
        self, introduction: Iterable[str], describe: Callable[[Data], Lines], on_round: Callable[[], None] | None = None
    ) -> Iterator[None]:
        """Introduce the run, and then show its progress and each finished round."""
        display = RunDisplay(self.store, self.stream, describe if self.each_round else None, on_round)
        for line in (f"Run {self.store.header.run_id}, in {self.store.place}", *introduction):
            display.say(line)
        if warning := note_environment(self.store):
            display.say(f"Warning: {warning}")
        with display:
            yield

    def _introduction(self, config: RunConfig) -> Iterator[str]:
        task, arm, done = config.build_task(), config.find_arm(), self.store.rounds_done()
        seconds = work_from(done, config) / (1 if arm.pooled else min(self.workers, available_cores()))
        engines = text.engines(task.engine, config.build_task(config.acceptance_engine).engine)
        yield (
            f"Arm {arm_words(config.arm, arm.alias)}: {counted(config.client_count, 'client')}, "
            f"{counted(config.rounds - done, 'round')} to go, {engines}, "
            f"{counted(self.workers, 'worker')}, {'over gRPC' if self.over_grpc else 'in-process'}"
        )
        if not config.own_task:  # whose speed nobody has measured
            yield (
                f"Estimate: {duration(seconds)} on typical cores. A machine's first run stays at 0% for about a "
                "minute, while it compiles the simulator and builds maps."
            )
        if parent := self.store.header.config.get("parent"):
            yield parent_words(parent)
        if faults := self.store.header.config.get("faults"):
            yield faults_words(faults)
        if config.privacy.noisy:
            yield noise_words(config, load_model(self.store, self.store.header.initial_model_sha256))
        if out_of_reach := reach(config):
            yield f"Warning: {reach_warning(out_of_reach)}"
        if self.each_round:
            yield to_text([text.legend(arm.server_ops, config.generic_cost)])
            yield "Ctrl-C stops it, and finished rounds are kept."
