"""The aggregator's side of the fleet: hands out a round's work and gathers the updates, on any transport."""

import hashlib
import logging
import secrets
import threading
import time
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

from fleetgate.aggregate.check import Update
from fleetgate.core.environment import Machine
from fleetgate.core.errors import FleetgateError, InputError, RunFailedError
from fleetgate.core.terminal import one_line
from fleetgate.federation.config import RunConfig
from fleetgate.federation.interfaces import (
    Absence,
    Assignment,
    Cause,
    Contribution,
    Incident,
    Liveness,
    Offer,
    OnClientSteps,
    Upload,
    UploadRefusedError,
)
from fleetgate.federation.schedule import client_scenarios, schedule
from fleetgate.federation.server import uploads
from fleetgate.federation.server.attendance import Attendance
from fleetgate.federation.server.gathering import Gathering
from fleetgate.policy.model import Model
from fleetgate.privacy.masks import threshold
from fleetgate.privacy.messages import Signer, Stage, Unsigned
from fleetgate.privacy.opening import NotOpenedError
from fleetgate.store.lifecycle import DivergedError

_MAX_POLL_SECONDS = 10
_MAX_DETAIL = 1000
_LOOK_SECONDS = 0.25
_STAGE_SECONDS = 5  # a stage of masking takes the median client milliseconds, and a distant site far longer
_ANSWER_BYTES_A_CLIENT = 512
log = logging.getLogger(__name__)


@dataclass
class _ClientRound:
    """One client in one round."""

    attempts: int = 0
    failed_attempts: set[int] = field(default_factory=set)
    non_finite_attempts: set[int] = field(default_factory=set)
    telemetry: dict[str, float] = field(default_factory=dict)
    multiplier_reset: bool = False
    own_scenario: bool = False
    machine: Machine | None = None
    update: Update | None = None
    accepted: Upload | None = None  # with a digest in place of its parameters


@dataclass
class _Round:
    number: int
    models: Sequence[Model]  # by client id
    clients: list[_ClientRound]
    called: Sequence[int]
    on_steps: OnClientSteps
    absent_since: Mapping[int, int]
    uploads: Gathering
    corrections: Sequence[Model]  # by client id, if there are any

    @cached_property
    def models_by_hash(self) -> dict[str, Model]:
        return {model.sha256: model for model in (*self.models, *self.corrections)}


@dataclass
class _Step:
    """One stage of masking."""

    stage: Stage
    prompts: Mapping[int, bytes]
    gathering: Gathering
    number: int = field(default_factory=lambda: secrets.randbits(63))  # so that no answer to another can pass for one
    answers: dict[int, bytes | str] = field(default_factory=dict)


class Inbox:
    """Implements `Fleet` for the round loop, and `Aggregator` for the clients. Thread-safe."""

    def __init__(self, run_id: str, config: RunConfig, signer: Signer | None = None, *, local: bool = False) -> None:
        """`local` clients are this machine's own processes, which are started again if they die."""
        self.run_id, self.config, self.signer, self._local = run_id, config, signer or Unsigned(), local
        self._scenarios, self._schedule = client_scenarios(config), schedule(config)
        # Two conditions on one lock, or each upload would wake every site's poll.
        lock = threading.RLock()
        self._changed, self._offered = threading.Condition(lock), threading.Condition(lock)
        self._round: _Round | None = None  # kept after it closes, so that a late repeat is still recognised
        self._step: _Step | None = None
        self.finished = False
        self.barred: frozenset[int] = frozenset()
        self._halted: FleetgateError | None = None
        names = [scenario.name for scenario in self._scenarios]
        self._attendance = Attendance(names, config.operation.least_wait, local=local)
        self._failed_before: set[int] = set()  # in the last round. They get one try, since every try costs time

    def train(
        self,
        round_: int,
        model: Model | Sequence[Model],
        on_steps: OnClientSteps,
        absent_since: Mapping[int, int],
        corrections: Sequence[Model] = (),
    ) -> list[Contribution]:
        clients, called = range(len(self._scenarios)), self._schedule.called[round_]
        models = [model] * len(clients) if isinstance(model, Model) else model
        entries = [_ClientRound() for _ in clients]
        with self._changed:
            current = _Round(
                round_, models, entries, called, on_steps, absent_since, Gathering(set(called), 1), corrections
            )
            self._failed_before = {c for c, why in self.left_out().items() if why.cause in ("failed", "refused")}
            self._round, self._step = current, None
            self.bar(self.barred)
            self._gather(current.uploads)
            present = {id_: entry for id_, entry in enumerate(entries) if entry.update}
            if not self.config.privacy.secure_aggregation:  # there, a client's round has only begun
                self._attendance.note_punctual(present)
            return [
                Contribution(
                    id_, s.update, dict(s.telemetry), max(s.attempts, 1), s.multiplier_reset, s.own_scenario, s.machine
                )
                for id_, s in present.items()
                if s.update
            ]

    def left_out(self) -> dict[int, Absence]:
        with self._changed:
            return dict(sorted(self._round.uploads.left_out.items())) if self._round else {}

    def broadcast(self) -> Model:
        assert self._round
        return self._round.models[0]

    def ask(self, stage: Stage, prompts: Mapping[int, bytes], least: int) -> dict[int, bytes | str]:
        with self._changed:
            step = self._step = _Step(stage, prompts, Gathering(set(prompts), min(least, len(prompts))))
            self.bar(self.barred)
            self._gather(step.gathering)
            if stage == "unmask":
                self._attendance.note_punctual(step.answers)
            refusals = [answer for answer in step.answers.values() if isinstance(answer, str)]
            if self._local and refusals:  # a process that was started again is waited for
                raise NotOpenedError(f"a client would not {stage}: {refusals[0]}")
            return dict(step.answers)

    def bar(self, clients: Collection[int]) -> None:
        with self._changed:
            self.barred = frozenset(clients)
            if not (self._round and (gathering := self._gathering)):
                return
            gathering.leave_out(self.barred, Absence("barred"))
            if not self._step:
                called = self._round.called
                allowed = [client for client in called if gathering.left_out.get(client) != Absence("barred")]
                to_open = threshold(len(called)) if self.config.privacy.secure_aggregation else 1
                gathering.quorum = max(self.config.operation.quorum(len(allowed)), to_open)
            if not gathering.can_have_quorum:
                why = f"round {self._round.number} needs {gathering.quorum} clients, and too many are barred"
                gathering.error = gathering.error or RunFailedError(why)
            self._changed.notify_all()

    def waiting_for(self) -> list[str]:
        with self._changed:
            return self._attendance.absentees(self._gathering) if self._gathering else []

    def liveness(self) -> list[Liveness]:
        with self._changed:
            return self._attendance.liveness(self._gathering.missing if self._gathering else ())

    @property
    def _gathering(self) -> Gathering | None:
        """The one that is open."""
        latest = self._step.gathering if self._step else self._round.uploads if self._round else None
        return latest if latest and latest.open else None

    def _gather(self, gathering: Gathering) -> None:
        assert self._round
        deadline = self.config.operation.round_deadline
        self._offered.notify_all()
        try:
            while gathering.missing and not (self._halted or gathering.error):
                closing = self._attendance.closing_time(gathering, _STAGE_SECONDS if self._step else 0)
                left = min(gathering.began + deadline, closing) - time.monotonic()
                if left <= 0:
                    break
                self._changed.wait(min(left, _LOOK_SECONDS))
        finally:
            gathering.open = False
        if error := self._halted or gathering.error:
            raise error
        late = "; ".join(self._attendance.absentees(gathering))
        if not gathering.has_quorum:
            raise RunFailedError(f"round {self._round.number} passed its deadline of {deadline:g} s without {late}")
        if late:
            log.warning("going on without %s", late, extra={"round": self._round.number})
        self._attendance.leave_out_the_late(gathering)

    def halt(self, error: FleetgateError) -> None:
        """Make the round being gathered, and every later one, raise this."""
        with self._changed:
            self._halted = self._halted or error
            self._changed.notify_all()

    def finish(self) -> None:
        with self._changed:
            self.finished = True
            self._offered.notify_all()

    def poll(self, client_ids: Sequence[int], busy: Sequence[Assignment], seconds: int = 1) -> Offer:
        self.heartbeat(client_ids)
        taken = set(busy)

        def work() -> list[Assignment]:
            if not (self._round and (gathering := self._gathering)) or gathering.error:
                return []
            wanted = sorted(gathering.missing.intersection(client_ids))
            offered = (Assignment(self.run_id, self._round.number, client) for client in wanted)
            # Work in hand, as from before this aggregator started, counts as taken.
            gathering.taken.update(wanted)
            return [assignment for assignment in offered if self._step or assignment not in taken]

        with self._changed:
            self._offered.wait_for(lambda: self.finished or work(), min(max(seconds, 1), _MAX_POLL_SECONDS))
            assignments = work()
            if not (self._round and assignments):
                return Offer([], finished=self.finished)
            if self._step:
                return Offer(assignments, stage=self._step.stage, step=self._step.number)
            models = self._round.models
            sha256 = models[assignments[0].client_id].sha256
            others = {id_: models[id_].sha256 for _, _, id_ in assignments if models[id_].sha256 != sha256}
            for assignment in assignments:
                entry = self._round.clients[assignment.client_id]
                entry.attempts += 1
                entry.own_scenario = False  # each try says so anew
            since = self._round.absent_since
            absences = {a.client_id: since[a.client_id] for a in assignments if a.client_id in since}
            sent = self._round.corrections
            corrections = {id_: sent[id_].sha256 for _, _, id_ in assignments} if sent else {}
            return Offer(assignments, sha256, absent_since=absences, other_models=others, corrections=corrections)

    def model(self, sha256: str) -> bytes:
        current = self._round
        if current is None or sha256 not in current.models_by_hash:
            raise InputError(f"model {sha256[:12]} is not the one being broadcast")
        return current.models_by_hash[sha256].blob

    def upload_limit(self) -> int:
        """A transport need read no more than this, and one byte, of an upload's parameters."""
        return uploads.size_limit(self._round.models[0].parameters) if self._round else 0

    def prompts(self, step: int, client_ids: Sequence[int]) -> dict[int, bytes]:
        with self._changed:
            current = self._if_asking(step)
            return {c: current.prompts[c] for c in client_ids if c in current.gathering.missing} if current else {}

    def answer_limit(self) -> int:
        return self.upload_limit() + _ANSWER_BYTES_A_CLIENT * len(self._scenarios)

    def answer(self, step: int, answers: Mapping[int, bytes | str]) -> None:
        with self._changed:
            current = self._if_asking(step)
            for client, answer in answers.items():
                if current and client in current.gathering.missing:
                    current.answers[client] = one_line(answer)[:_MAX_DETAIL] if isinstance(answer, str) else answer
                    current.gathering.answered(client)
            self._changed.notify_all()

    def _if_asking(self, step: int) -> _Step | None:
        return self._step if self._step and self._step.number == step and self._step.gathering.open else None

    def upload(self, upload: Upload) -> bool:
        client = upload.assignment.client_id
        fingerprint = replace(upload, parameters=hashlib.sha256(upload.parameters).digest())
        with self._changed:
            current, entry = self._find(upload.assignment)
            if entry.accepted == fingerprint:
                return False
            if entry.accepted:
                raise UploadRefusedError("conflict", f"client {client} already sent another update for this round")
            if not (current.uploads.open and client in current.uploads.missing):
                raise UploadRefusedError("stale", f"round {current.number} is closed to client {client}")
            difficulty = None if entry.own_scenario else self._scenarios[client].difficulty
            try:
                entry.update = uploads.checked(upload, self.config, current.models[client].parameters, difficulty)
            except UploadRefusedError as error:
                if error.refusal == "non-finite":
                    self._note_non_finite(current, client, error.detail)
                else:
                    self._note_failure(current, client, str(error), "refused")
                raise
            entry.accepted = fingerprint
            current.uploads.answered(client)
            current.on_steps(client, _steps(entry), True)
            self._changed.notify_all()
            return True

    def telemetry(self, assignment: Assignment, values: Mapping[str, float], machine: Machine | None = None) -> None:
        kept = uploads.plain_telemetry(values)
        with self._changed:
            if not self.config.privacy.noisy and (found := self._if_awaited(assignment)):
                current, entry = found
                entry.telemetry, entry.machine = kept, machine
                current.on_steps(assignment.client_id, _steps(entry), False)

    def report(self, assignment: Assignment, incident: Incident, detail: str) -> None:
        with self._changed:
            if found := self._if_awaited(assignment):
                current, entry = found
                if incident == "multiplier-reset":
                    entry.multiplier_reset = True
                elif incident == "own-scenario":
                    entry.own_scenario = True
                    if not self.config.operation.own_scenarios:
                        why = "its site has a scenario of its own, and operation.own_scenarios is false"
                        self._note_failure(current, assignment.client_id, why, "failed", fatal=True)
                else:
                    why = one_line(detail)[:_MAX_DETAIL]
                    self._note_failure(current, assignment.client_id, why, "failed", fatal=incident == "fatal")

    def heartbeat(self, client_ids: Sequence[int]) -> None:
        with self._changed:
            self._attendance.heard(client_ids)

    def _find(self, assignment: Assignment) -> tuple[_Round, _ClientRound]:
        run_id, round_, client = assignment
        if run_id != self.run_id:
            raise UploadRefusedError("stale", f"it is for run {run_id!r:.100}, not {self.run_id}")
        if not 0 <= client < len(self._scenarios):
            raise UploadRefusedError("unknown-client", f"this run has no client {client}")
        if self._round is None or round_ != self._round.number:
            raise UploadRefusedError("stale", f"round {round_} is not the one being gathered")
        return self._round, self._round.clients[client]

    def _if_awaited(self, assignment: Assignment) -> tuple[_Round, _ClientRound] | None:
        try:
            current, entry = self._find(assignment)
        except UploadRefusedError:
            return None
        return (current, entry) if current.uploads.open and assignment.client_id in current.uploads.missing else None

    def _note_non_finite(self, current: _Round, client: int, detail: str) -> None:
        entry = current.clients[client]
        entry.non_finite_attempts.add(entry.attempts)
        if len(entry.non_finite_attempts) > 1 or client in self._failed_before:
            # With min_clients, a run that is short of clients has failed, and may be resumed.
            kind = DivergedError if self.config.operation.min_clients == "all" else RunFailedError
            again = "as in the last" if client in self._failed_before else "and again on retry"
            why = f"{self._attendance.name(client)} diverged in round {current.number}, {again}: {detail}"
            self._give_up(current, client, "refused", kind(why))

    def _note_failure(self, current: _Round, client: int, detail: str, cause: Cause, *, fatal: bool = False) -> None:
        entry = current.clients[client]
        entry.failed_attempts.add(entry.attempts)  # a set, so that a message sent twice counts once
        if fatal and self._local:  # such as a lost file, which its user can mend, and would not want passed over
            current.uploads.quorum = len(current.called)
        if (
            fatal
            or client in self._failed_before
            or len(entry.failed_attempts) >= self.config.operation.client_failures
        ):
            why = f"{self._attendance.name(client)} failed in round {current.number}: {detail}"
            self._give_up(current, client, cause, RunFailedError(why))

    def _give_up(self, current: _Round, client: int, cause: Cause, error: FleetgateError) -> None:
        """The round goes on without the client if it may, and otherwise ends by this error."""
        current.uploads.leave_out([client], Absence(cause, str(error)))
        if not current.uploads.can_have_quorum:
            current.uploads.error = current.uploads.error or error
        else:
            log.warning("going on without it: %s", error, extra={"round": current.number, "client_id": client})
        self._changed.notify_all()


def _steps(entry: _ClientRound) -> float:
    return sum(min(max(entry.telemetry.get(name, 0), 0), 1e15) for name in ("train_steps", "score_steps"))
