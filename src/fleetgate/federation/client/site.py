"""A site: several client ids that share a worker pool, and fetch their work from the aggregator."""

import hashlib
import logging
import threading
import time
from collections import defaultdict
from collections.abc import Mapping, Sequence
from concurrent.futures import CancelledError, Future
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property

from fleetgate.core import approval
from fleetgate.core.environment import this_machine
from fleetgate.core.errors import FleetgateError, InputError, RunFailedError, StorageError, reason_for
from fleetgate.core.pool import WorkerPool
from fleetgate.core.tensors import State, Tensors, check_shapes, pack_state
from fleetgate.faults.settings import COLLUDING, faults_of
from fleetgate.faults.tampering import colluded
from fleetgate.federation import jobs
from fleetgate.federation.client.checks import Demands, check_model, check_offer
from fleetgate.federation.client.masking import Masking
from fleetgate.federation.client.memory import ClientMemory, Remembered
from fleetgate.federation.config import RunConfig
from fleetgate.federation.continuation import carried_from
from fleetgate.federation.interfaces import Aggregator, Assignment, Offer, PeerAwayError, UploadRefusedError
from fleetgate.federation.schedule import called_in
from fleetgate.policy.model import Model, decode_model, decode_tensors, encode_tensors
from fleetgate.privacy.messages import Signer, Unsigned
from fleetgate.sim.driving.own_client import OwnClient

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
    absent_since: Mapping[int, int] = field(default_factory=dict)  # of all the clients in its offer
    correction: Model | None = None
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
    demands: Demands = Demands()
    signer: Signer = field(default_factory=Unsigned)
    own_seeds: bool = False  # under masking. On one machine there is nobody to hide from, and the run can repeat
    _busy: dict[Assignment, _Attempt] = field(default_factory=dict)
    _described: dict[int, dict[str, float]] = field(default_factory=dict)
    # Each client's latest result, by its inputs, for an aggregator that restarts and asks again.
    _latest: dict[int, tuple[object, jobs.ClientResult]] = field(default_factory=dict)
    _training: dict[int, threading.Lock] = field(default_factory=lambda: defaultdict(threading.Lock))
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
                offer = self.aggregator.poll(self._answering, list(self._busy), wait)
                if offer.finished:
                    break
                check_offer(offer, self.config, self._answering)
                (self._answer if offer.stage else self._start)(offer)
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

    @cached_property
    def _answering(self) -> list[int]:
        return [client for client in self.client_ids if "silent" not in faults_of(client, self.config.faults)]

    @cached_property
    def _masking(self) -> Masking:
        return Masking(self.memory, self.signer, self.own_seeds)

    def _answer(self, offer: Offer) -> None:
        assert offer.stage
        prompts = self.aggregator.prompts(offer.step, [each.client_id for each in offer.assignments])
        asked = {each: prompts[each.client_id] for each in offer.assignments if each.client_id in prompts}
        self.aggregator.answer(offer.step, self._masking.answers(self.config, offer.stage, offer.step, asked))

    def _start(self, offer: Offer) -> None:
        if not (offer.assignments and offer.model_sha256 and (common := self._fetch(offer.model_sha256))):
            return
        self.abandon(but_round=offer.assignments[0].round)
        # The longest absent first, so that a site too slow for all its clients gives each a turn.
        since = {a: offer.absent_since.get(a.client_id, a.round) for a in offer.assignments}
        for assignment, memory_round in sorted(since.items(), key=lambda pair: pair[1]):
            other = offer.other_models.get(assignment.client_id)
            model = self._fetch(other) if other else common
            corrected = offer.corrections.get(assignment.client_id)
            correction = self._fetch(corrected) if corrected else None
            if model is None or (corrected and not correction) or self._left.is_set():
                return
            self._busy[assignment] = attempt = _Attempt(assignment, model, memory_round, offer.absent_since, correction)
            threading.Thread(target=self._run, args=(attempt,), daemon=True).start()

    def _send_heartbeats(self, ended: threading.Event) -> None:
        while not ended.wait(HEARTBEAT_SECONDS):
            with suppress(FleetgateError):
                self.aggregator.heartbeat(self._answering)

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
        config = self.config
        self.demands.check(config)
        check_model(attempt.model, config)
        if attempt.correction:
            check_shapes(attempt.correction.parameters, attempt.model.shapes)
        result, was_reset, secret = self._result(attempt)
        upload, faults = result.upload, faults_of(client, config.faults)
        if not faults.keys().isdisjoint(COLLUDING) and not result.diverged:
            parameters = colluded(self._honest_uploads(attempt), attempt.model.parameters, faults)
            upload = replace(upload, parameters=encode_tensors(parameters))
        if config.privacy.on and result.diverged:
            log.warning("its training gave NaN or infinity, so it sends an update of 0", extra=assignment._asdict())
        if config.privacy.secure_aggregation:
            self._masking.hold(assignment, attempt.model, upload.parameters, secret)
            upload = replace(upload, parameters=encode_tensors({}))
        # Before the upload, since the next round may begin the moment that it arrives.
        if result.state:
            self.memory.keep(assignment, result.state)
        # If the aggregator goes away among these, all are sent again: the next one has heard none of them.
        with self._delivering:
            if was_reset:
                self.aggregator.report(assignment, "multiplier-reset", "")
            if self.scenario or jobs.claims_own_scenario(config, client):
                self.aggregator.report(assignment, "own-scenario", "")
            if self._sends_telemetry:
                self.aggregator.telemetry(
                    assignment, result.telemetry | self._described.get(client, {}), this_machine()
                )
            self.aggregator.upload(upload)
        log.info("uploaded", extra=assignment._asdict())

    def _result(self, attempt: _Attempt) -> tuple[jobs.ClientResult, bool, str]:
        """With whether its state was started afresh, and the secret of its seeds."""
        assignment, client = attempt.assignment, attempt.assignment.client_id
        with self._training[client]:
            state, was_reset = self._recall(assignment._replace(round=attempt.memory_round))
            secret = self._masking.secret(assignment) if self.config.privacy.secure_aggregation else ""
            inputs = (
                assignment,
                attempt.model.sha256,
                attempt.correction and attempt.correction.sha256,
                pack_state(state),
                secret,
            )
            if client not in self._latest or self._latest[client][0] != inputs:
                self._latest[client] = (inputs, self._train(attempt, state, secret))
            return self._latest[client][1], was_reset, secret

    def _honest_uploads(self, colluder: _Attempt) -> list[Tensors]:
        """Any that this process has not made, as after a restart, are trained again."""
        called = called_in(self.config, colluder.assignment.round)
        honest = [client for client in called if not faults_of(client, self.config.faults)]
        if not honest or not set(honest) <= set(self.client_ids):
            raise InputError("clients that collude need the round's honest clients on their own site")
        attempts = (
            _Attempt(theirs, colluder.model, colluder.absent_since.get(theirs.client_id, theirs.round))
            for theirs in (colluder.assignment._replace(client_id=client) for client in honest)
        )
        return [decode_tensors(self._result(attempt)[0].upload.parameters) for attempt in attempts]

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

    def _train(self, attempt: _Attempt, state: State, secret: str) -> jobs.ClientResult:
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
        replays = "replay" in faults_of(client, config.faults)
        attempt.job = self.pool.submit(
            jobs.train_and_score,
            config,
            assignment,
            attempt.model,
            state,
            describe,
            approval.snapshot(),
            secret,
            self.memory.first_model(assignment, attempt.model) if replays else None,
            attempt.correction,
            on_steps=on_steps,
        )
        if config.privacy.on and isinstance(error := attempt.job.exception(), Exception) and not attempt.abandoned:
            log.error("%s", reason_for(error), extra=assignment._asdict())
            raise RunFailedError("its site's log says why")  # the error's own words may quote the client's data
        result = attempt.job.result()
        if result.description is not None:
            self._described[client] = result.description
        return result
