"""A site: several client ids that share a worker pool, and fetch their work from the aggregator."""

import hashlib
import logging
import threading
import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field

from fleetgate.errors import FleetgateError, InputError, RunFailedError, StorageError
from fleetgate.federation import jobs
from fleetgate.federation.client_memory import ClientMemory
from fleetgate.federation.config import RunConfig
from fleetgate.federation.messages import Aggregator, Assignment, UploadRefusedError
from fleetgate.federation.pool import WorkerPool
from fleetgate.sim.model import Model, decode_model

HEARTBEAT_SECONDS = 5.0
_TELL_SECONDS = 1.0  # the twin ends an iteration many times a second
log = logging.getLogger(__name__)


@dataclass
class Site:
    config: RunConfig
    client_ids: Sequence[int]
    aggregator: Aggregator
    pool: WorkerPool
    memory: ClientMemory
    telemetry: bool = True
    _busy: set[Assignment] = field(default_factory=set)
    _described: dict[int, dict[str, float]] = field(default_factory=dict)

    def serve(self) -> None:
        """Work until the aggregator says that the run has ended."""
        ended = threading.Event()
        threading.Thread(target=self._beat, args=(ended,), daemon=True).start()
        try:
            while not (offer := self.aggregator.poll(self.client_ids, list(self._busy))).finished:
                if offer.model_sha256 and (model := self._fetch(offer.model_sha256)):
                    for assignment in offer.assignments:
                        self._busy.add(assignment)
                        threading.Thread(target=self._attempt, args=(assignment, model), daemon=True).start()
        finally:
            ended.set()

    def _beat(self, ended: threading.Event) -> None:
        while not ended.wait(HEARTBEAT_SECONDS):
            with suppress(FleetgateError):
                self.aggregator.heartbeat(self.client_ids)

    def _fetch(self, sha256: str) -> Model | None:
        try:
            data = self.aggregator.model(sha256)
        except InputError:
            return None  # the round has moved on
        if hashlib.sha256(data).hexdigest() != sha256:
            raise RunFailedError(f"the broadcast model does not match its hash, {sha256}")
        return decode_model(data, "from the aggregator")

    def _attempt(self, assignment: Assignment, model: Model) -> None:
        try:
            self._work(assignment, model)
        except UploadRefusedError as error:
            log.warning("client %d, round %d: %s", assignment.client_id, assignment.round, error)
        except Exception as error:
            # Bad input and bad storage would only fail again.
            fatal = isinstance(error, InputError | StorageError)
            detail = str(error) if isinstance(error, FleetgateError) else repr(error)
            with suppress(FleetgateError):
                self.aggregator.report(assignment, "fatal" if fatal else "failed", detail)
        finally:
            self._busy.discard(assignment)

    def _work(self, assignment: Assignment, model: Model) -> None:
        multiplier = None
        if self.config.find_arm().learner == "lppo-lag":
            multiplier, was_reset = self.memory.recall(assignment, self.config.lagrangian.lambda_start)
            if was_reset:
                self.aggregator.report(assignment, "multiplier-reset", "")
        talks = self.telemetry and self.config.operation.telemetry
        steps_so_far, told = 0, time.monotonic()

        def tell(values: dict[str, float]) -> None:
            if talks:
                with suppress(FleetgateError):  # lost telemetry must not cost a round's work
                    self.aggregator.telemetry(assignment, values)

        def on_steps(steps: int) -> None:
            nonlocal steps_so_far, told
            steps_so_far += steps
            if time.monotonic() - told > _TELL_SECONDS:
                told = time.monotonic()
                tell({"train_steps": steps_so_far})

        client = assignment.client_id
        describe = talks and client not in self._described
        job = self.pool.submit(
            jobs.train_and_score, self.config, assignment, model, multiplier, describe, on_steps=on_steps
        )
        result = job.result()
        if result.description is not None:
            self._described[client] = result.description
        # Before the upload, since the next round may begin the moment that it arrives.
        if result.multiplier is not None:
            self.memory.keep(assignment, result.multiplier)
        tell(result.telemetry | self._described.get(client, {}))
        self.aggregator.upload(result.upload)
        log.info("client %d uploaded round %d", assignment.client_id, assignment.round)
