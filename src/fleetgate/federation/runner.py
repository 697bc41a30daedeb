"""Playing a stored run's remaining rounds. The store is the only state, so this is also how a run resumes."""

import logging
import time
from contextlib import suppress

from fleetgate.errors import FleetgateError, RunFailedError, StorageError
from fleetgate.federation import recording
from fleetgate.federation.config import RunConfig
from fleetgate.federation.definition import check_resumable
from fleetgate.federation.interfaces import DivergedError, Evaluator, Fleet
from fleetgate.federation.progress import Progress
from fleetgate.federation.round import Federation, ServerState
from fleetgate.federation.seeds import check_seeds_used
from fleetgate.store.contents import last_round, published_model
from fleetgate.store.interface import Lease, RunStore
from fleetgate.store.records import Status

log = logging.getLogger(__name__)


def run_to_end(store: RunStore, config: RunConfig, fleet: Fleet, evaluator: Evaluator) -> None:
    """Returns once the run has completed or diverged. An error is stored as the reason, and raised."""
    with store.lease() as lease:
        if store.status().final:
            return
        lease.set_status(Status("running"))
        try:
            _play_rounds(store, lease, config, fleet, evaluator)
            seeds = check_seeds_used(store)
            if seeds.server:
                raise RunFailedError(f"the seeds used differ from the plan: {'; '.join(seeds.server[:3])}")
        except DivergedError as error:
            lease.set_status(Status("diverged", str(error)))
        except Exception as error:
            # On a full disk even this may fail. The run then shows as interrupted.
            with suppress(StorageError):
                lease.set_status(Status("failed", str(error) if isinstance(error, FleetgateError) else repr(error)))
            raise
        else:
            # Telemetry decides nothing, so this is a remark and no failure.
            remark = f"clients report seeds that differ from the plan: {'; '.join(seeds.clients[:3])}"
            lease.set_status(Status("completed", remark if seeds.clients else None))


def _play_rounds(store: RunStore, lease: Lease, config: RunConfig, fleet: Fleet, evaluator: Evaluator) -> None:
    task, last, model = config.build_task(), last_round(store), published_model(store)
    first, state = (last.round + 1, ServerState.from_json(last.state)) if last else (0, ServerState())
    if first == config.rounds:
        return
    progress = Progress(config, first, store.set_progress)
    federation = Federation(config, task, fleet, evaluator, progress, check_resumable(store.header, config))
    identity = {"run_id": store.header.run_id, "arm": config.arm, "seed": config.seed, "engine": task.engine}
    accept_engine = config.build_task(config.acceptance_engine).engine
    for t in range(first, config.rounds):
        attempts, started = lease.count_attempt(t), time.monotonic()
        played = federation.play_round(t, model, state)
        recording.commit(
            store, lease, played, identity, accept_engine, {"attempts": attempts, "seconds": time.monotonic() - started}
        )
        model, state = played.model, played.state
        log.info("round %d: %s %s, model %s", t, played.release.label, played.flags, model.sha256)
