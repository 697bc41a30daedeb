"""Playing a stored run's remaining rounds. The store is the only state, so this is also how a run resumes."""

import logging
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from typing import Any

from fleetgate.core.errors import RunFailedError, StorageError
from fleetgate.federation.config import RunConfig
from fleetgate.federation.continuation import inherited_model
from fleetgate.federation.definition import check_resumable
from fleetgate.federation.interfaces import Evaluator, Fleet
from fleetgate.federation.machines import MachineLog
from fleetgate.federation.progress import Progress
from fleetgate.federation.round import Federation, PlayedRound
from fleetgate.federation.schedule import schedule
from fleetgate.federation.seeds import check_seeds_used
from fleetgate.federation.server import recording
from fleetgate.federation.server.state import Anchor, ClientModels, ServerState
from fleetgate.federation.server.sums import merge_of
from fleetgate.federation.server.webhook import Webhook
from fleetgate.policy.model import Model
from fleetgate.privacy.opening import NotOpenedError
from fleetgate.store import lifecycle
from fleetgate.store.barring import barred
from fleetgate.store.contents import last_round
from fleetgate.store.interface import Lease, RunStore
from fleetgate.store.records import STATE_TENSORS
from fleetgate.store.releases import models_of, own_releases

OnProgress = Callable[[dict[str, Any]], None]
_TRIES_AT_A_SUM = 5
log = logging.getLogger(__name__)


def run_to_end(store: RunStore, config: RunConfig, fleet: Fleet, evaluator: Evaluator) -> None:
    with store.lease() as lease:
        play_leased(store, lease, config, fleet, evaluator, lambda _: None)


def play_leased(
    store: RunStore, lease: Lease, config: RunConfig, fleet: Fleet, evaluator: Evaluator, on_progress: OnProgress
) -> None:
    """Returns once the run has completed or diverged. An error is stored as the reason, and raised."""
    if store.status().final:
        return
    webhook = Webhook()
    with webhook.telling_of(Exception, store.header.run_id), lifecycle.running(lease) as completion:
        _play_rounds(store, lease, config, fleet, evaluator, on_progress, webhook)
        seeds = check_seeds_used(store)
        if seeds.server:
            raise RunFailedError(f"the seeds used differ from the plan: {'; '.join(seeds.server[:3])}")
        if seeds.clients:  # telemetry decides nothing, so this is no failure
            completion.remark = f"clients report seeds that differ from the plan: {'; '.join(seeds.clients[:3])}"
    if (status := store.status()).state == "diverged":
        webhook.tell("run-failed", store.header.run_id, f"the run diverged: {status.reason}")


def _working_model(store: RunStore, config: RunConfig, round_: int | None) -> Model | ClientModels:
    models = models_of(store, round_)
    return ClientModels(models) if round_ is not None and config.find_arm().merge.per_client else models[0]


def _restored(store: RunStore, config: RunConfig) -> tuple[int, ServerState]:
    """The next round, and the state that it begins with."""
    last = last_round(store)
    state = ServerState(_working_model(store, config, last.round if last else None))
    if last:
        tensors = store.get_blob(last.models[STATE_TENSORS]) if STATE_TENSORS in last.models else None
        state = ServerState.restored(state.model, last.state, tensors)
    if config.release.enabled:
        earlier = config.parent.earlier if config.parent else []
        own = own_releases(store, store.summaries())
        state.anchors = (
            *(Anchor(inherited_model(store, each.model_sha256), each.round, each.run_id) for each in earlier),
            *(Anchor(_working_model(store, config, each.round), each.round) for each in own),
        )
    return last.round + 1 if last else 0, state


def _play_round(federation: Federation, t: int, state: ServerState) -> PlayedRound:
    tries = _TRIES_AT_A_SUM
    while True:
        try:
            return federation.play_round(t, state)
        except NotOpenedError as error:
            # A try that finds a client at fault is free, as is the next, in which the others give up their updates.
            tries += 1 if error.at_fault else -1
            if not tries:
                raise
            log.warning("starting the round again: %s", error, extra={"round": t})


def _play_rounds(
    store: RunStore,
    lease: Lease,
    config: RunConfig,
    fleet: Fleet,
    evaluator: Evaluator,
    on_progress: OnProgress,
    webhook: Webhook,
) -> None:
    first, state = _restored(store, config)
    if first == config.rounds:
        return

    def publish(progress: dict[str, Any]) -> None:
        on_progress(progress)
        store.set_progress(progress)

    progress = Progress(config, first, publish)
    arm = check_resumable(store, config)
    federation = Federation(
        config, replace(arm, merge=merge_of(config, arm.merge, store, fleet)), fleet, evaluator, progress
    )

    def note_waiting() -> None:
        progress.waiting(store.waiting_for() + fleet.waiting_for() + evaluator.waiting_for(), fleet.liveness())

    def follow_barring() -> None:
        """Also within a round, which may be waiting for the very client."""
        with suppress(StorageError):  # the round reports what is wrong with the store
            fleet.bar(barred(store))

    machines, participation = MachineLog(store), schedule(config)
    # Apart, since a read that meets an outage waits it out.
    with lifecycle.heartbeat(note_waiting), lifecycle.heartbeat(follow_barring):
        if config.device != "cpu" and federation.arm.server_ops:
            # Otherwise a missing device would show only after the clients have trained for a round.
            evaluator.try_device(state.start, config.build_task().suites()["ft"].episodes(config.streams, first, 1)[0])
        for t in range(first, config.rounds):
            attempts, started = lease.count_attempt(t), time.monotonic()
            fleet.bar(barred(store))
            played = _play_round(federation, t, state)
            operation = {"attempts": attempts, "seconds": time.monotonic() - started}
            progress.begin(t, "store")
            record = recording.commit(store, lease, played, config, participation, operation)
            clients = {each.client_id: each.machine for each in played.contributions if each.machine}
            machines.note(t, clients=clients, evaluators=evaluator.machines())
            state = played.state
            webhook.tell_of_round(store, record, config.generic_cost)
            decided = {name: record.summary[name] for name in ("label", "flags", "model_sha256")}
            log.info("round finished", extra={"run_id": store.header.run_id, "round": t} | decided)
