"""A site: several client ids that share a worker pool, and fetch their work from the aggregator."""

import hashlib
import logging
import threading
import time
from collections.abc import Sequence
from concurrent.futures import CancelledError, Future
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property

from fleetgate.core import approval
from fleetgate.core.environment import this_machine
from fleetgate.core.errors import FleetgateError, InputError, RunFailedError, StorageError, reason_for
from fleetgate.core.pool import WorkerPool
from fleetgate.core.tensors import State, pack_state
from fleetgate.federation import jobs
from fleetgate.federation.client.memory import ClientMemory, Remembered
from fleetgate.federation.config import RunConfig
from fleetgate.federation.continuation import carried_from
from fleetgate.federation.interfaces import Aggregator, Assignment, Offer, PeerAwayError, UploadRefusedError
from fleetgate.policy.model import Model, decode_model
from fleetgate.sim.driving.settings import OwnClient

HEARTBEAT_SECONDS = 5.0
_PROGRESS_SECONDS = 1.0  # the twin ends an iteration many times a second
_RETRY_SECONDS = 0.25
_DELIVERIES_AT_ONCE = 8
_POLLS_A_SECOND = 16
log = logging.getLogger(__name__)


@dataclass
class _Attempt:
    assignment: Assignment
    model: Model
    memory_round: int  # whose saved state it starts from: an earlier one if the client missed rounds
    job: Future[jobs.ClientResult] | None = None
    abandoned: bool = False

    def abandon(self) -> None:
        if not self.abandoned:
            log.info("dropping work that is no longer waited for", extra=self.assignment._asdict())
        self.abandoned = True
        if self.job:
            self.job.cancel()


@dataclass
class Site:
    config: RunConfig
    client_ids: Sequence[int]
    aggregator: Aggregator
    pool: WorkerPool
    memory: ClientMemory
    telemetry: bool = True
    scenario: OwnClient | None = None  # the site's own, in place of those in the config
    _busy: dict[Assignment, _Attempt] = field(default_factory=dict)
    _described: dict[int, dict[str, float]] = field(default_factory=dict)
    # Each client's latest result, by its inputs, for an aggregator that restarts and asks again.
    _latest: dict[int, tuple[object, jobs.ClientResult]] = field(default_factory=dict)
    _left: threading.Event = field(default_factory=threading.Event)
    _delivering: threading.Semaphore = field(default_factory=lambda: threading.Semaphore(_DELIVERIES_AT_ONCE))

    def serve(self) -> None:
        """Work until the aggregator says that the run has ended. If it is away, work in hand goes on."""
        ended = threading.Event()
        # A poll returns as soon as there is new work, so a longer wait only spares the aggregator calls.
        wait = self.config.client_count // _POLLS_A_SECOND
        threading.Thread(target=self._send_heartbeats, args=(ended,), daemon=True).start()
        try:
            while not self._left.is_set():
                offer = self.aggregator.poll(self.client_ids, list(self._busy), wait)
                if offer.finished:
                    break
                self._start(offer)
            self.abandon()
        finally:
            ended.set()

    def leave(self) -> None:
        self._left.set()
        self.abandon()

    def abandon(self, but_round: int | None = None) -> None:
        """Free the workers of work that nobody waits for."""
        for attempt in list(self._busy.values()):
            if attempt.assignment.round != but_round:
                attempt.abandon()

    def _start(self, offer: Offer) -> None:
        if not (offer.model_sha256 and (common := self._fetch(offer.model_sha256))):
            return
        self.abandon(but_round=offer.assignments[0].round)
        # The longest absent first, so that a site too slow for all its clients gives each a turn.
        since = {a: offer.absent_since.get(a.client_id, a.round) for a in offer.assignments}
        for assignment, memory_round in sorted(since.items(), key=lambda pair: pair[1]):
            other = offer.other_models.get(assignment.client_id)
            model = self._fetch(other) if other else common
            if model is None or self._left.is_set():
                return
            self._busy[assignment] = attempt = _Attempt(assignment, model, memory_round)
            threading.Thread(target=self._run, args=(attempt,), daemon=True).start()

    def _send_heartbeats(self, ended: threading.Event) -> None:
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

    def _run(self, attempt: _Attempt) -> None:
        assignment = attempt.assignment
        try:
            self._train_and_upload(attempt)
        except PeerAwayError:
            time.sleep(_RETRY_SECONDS)  # it will offer the work again
        except UploadRefusedError as error:
            if error.refusal != "stale":
                self._latest.pop(assignment.client_id, None)
            log.warning("%s", error, extra=assignment._asdict())
        except Exception as error:
            if not attempt.abandoned:
                # Bad input and bad storage would only fail again.
                fatal = isinstance(error, InputError | StorageError)
                detail = reason_for(error)
                log.error("%s", detail, extra=assignment._asdict())
                with suppress(FleetgateError):
                    self.aggregator.report(assignment, "fatal" if fatal else "failed", detail)
        finally:
            del self._busy[assignment]

    def _train_and_upload(self, attempt: _Attempt) -> None:
        assignment, client = attempt.assignment, attempt.assignment.client_id
        state, was_reset = self._recall(assignment._replace(round=attempt.memory_round))
        inputs = (assignment, attempt.model.sha256, pack_state(state))
        if client not in self._latest or self._latest[client][0] != inputs:
            self._latest[client] = (inputs, self._train(attempt, state))
        result = self._latest[client][1]
        # Before the upload, since the next round may begin the moment that it arrives.
        if result.state:
            self.memory.keep(assignment, result.state)
        # If the aggregator goes away among these, all are sent again: the next one has heard none of them.
        with self._delivering:
            if was_reset:
                self.aggregator.report(assignment, "multiplier-reset", "")
            if self.scenario:
                self.aggregator.report(assignment, "own-scenario", "")
            if self._sends_telemetry:
                self.aggregator.telemetry(
                    assignment, result.telemetry | self._described.get(client, {}), this_machine()
                )
            self.aggregator.upload(result.upload)
        log.info("uploaded", extra=assignment._asdict())

    def _recall(self, assignment: Assignment) -> Remembered:
        learner, parent = self.config.find_arm().learner, self.config.parent
        initial = learner.joining_state() if parent and parent.trained else learner.initial_state()
        if not initial:
            return Remembered(initial)
        if assignment.round == 0 and parent:
            assignment = carried_from(parent).get(assignment.client_id, assignment)
        return self.memory.recall(assignment, initial)

    @property
    def _sends_telemetry(self) -> bool:
        return self.telemetry and self.config.operation.telemetry

    @cached_property
    def _config_with_own_scenario(self) -> RunConfig:
        config = self.config
        if config.task != "driving":
            raise InputError(f"its site has a driving scenario of its own, but the task is {config.task}")
        if config.find_arm().pooled:
            raise InputError(f"its site has a scenario of its own, but arm {config.arm} pools those in the config")
        return config.model_copy(update={"clients": [self.scenario] * config.client_count})

    def _train(self, attempt: _Attempt, state: State) -> jobs.ClientResult:
        assignment, client = attempt.assignment, attempt.assignment.client_id
        steps_so_far, told = 0, time.monotonic()

        def on_steps(steps: int) -> None:
            nonlocal steps_so_far, told
            if attempt.abandoned:
                raise CancelledError
            steps_so_far += steps
            if self._sends_telemetry and time.monotonic() - told > _PROGRESS_SECONDS:
                with suppress(FleetgateError):  # lost telemetry must not cost a round's work
                    self.aggregator.telemetry(assignment, {"train_steps": steps_so_far})
                told = time.monotonic()

        config = self._config_with_own_scenario if self.scenario else self.config
        # The components of a site's own difficulty would give its knobs away.
        describe = self._sends_telemetry and not self.scenario and client not in self._described
        attempt.job = self.pool.submit(
            jobs.train_and_score,
            config,
            assignment,
            attempt.model,
            state,
            describe,
            approval.snapshot(),
            on_steps=on_steps,
        )
        result = attempt.job.result()
        if result.description is not None:
            self._described[client] = result.description
        return result
