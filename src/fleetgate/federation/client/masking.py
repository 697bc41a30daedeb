"""A site's part in secure aggregation: what it keeps on disk, and its clients' answers at each stage."""

import hmac
import logging
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import partial

from fleetgate.core.errors import FleetgateError, InputError
from fleetgate.federation.client.memory import ClientMemory
from fleetgate.federation.config import RunConfig
from fleetgate.federation.interfaces import Assignment
from fleetgate.federation.private_updates import Hiding, masking_terms
from fleetgate.policy.model import Model, decode_tensors
from fleetgate.privacy.messages import BUDGET_SPENT, Signer, Stage
from fleetgate.privacy.party import Party

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class _Pledge:
    """An update that is asked into a second sum is given up. The client then trains a new one, on other seeds."""

    memory: ClientMemory
    assignment: Assignment
    budget: int | None  # of sums, if the run has one

    def check(self, what: str, value: str) -> None:
        pledged = self.memory.note(self.assignment, "pledge")
        if pledged.get(what, value) != value:
            self.memory.put_note(self.assignment, "pledge", {"given_up": pledged.get("given_up", 0) + 1})
            raise InputError(f"its update is already part of a sum with other {what}, so it must train a new one")

    def make(self, what: str, value: str) -> None:
        self.check(what, value)
        if what == "weights" and self.budget:  # each masking has fresh noise, so each spends some
            whole_run = self.assignment._replace(round=0)
            if (sums := self.memory.note(whole_run, "account").get("sums", 0)) >= self.budget:
                raise InputError(BUDGET_SPENT)
            self.memory.put_note(whole_run, "account", {"sums": sums + 1})
        self.memory.put_note(self.assignment, "pledge", self.memory.note(self.assignment, "pledge") | {what: value})


@dataclass
class Masking:
    memory: ClientMemory
    signer: Signer
    own_seeds: bool
    _held: dict[int, tuple[Assignment, Model, bytes, str]] = field(default_factory=dict)
    _parties: dict[int, tuple[int, Party]] = field(default_factory=dict)  # with the step at which each was made

    def secret(self, assignment: Assignment) -> str:
        """What this update's seeds come from, beside the run's. Empty if they are just the run's."""
        own = self.memory.secret(assignment) if self.own_seeds else ""
        given_up = self.memory.note(assignment, "pledge").get("given_up", 0)
        return f"{own}/{given_up}" if own or given_up else ""

    def hold(self, assignment: Assignment, start: Model, parameters: bytes, secret: str) -> None:
        self._held[assignment.client_id] = (assignment, start, parameters, secret)

    def answers(
        self, config: RunConfig, stage: Stage, step: int, prompts: Mapping[Assignment, bytes]
    ) -> dict[int, bytes | str]:
        """By client: its answer, or why it gives none."""
        answers: dict[int, bytes | str] = {}
        for assignment, prompt in prompts.items():
            try:
                answers[assignment.client_id] = self._party(config, assignment, stage, step).answer(stage, prompt)
            except FleetgateError as error:
                log.warning("refusing to %s: %s", stage, error, extra=assignment._asdict())
                answers[assignment.client_id] = str(error)
        return answers

    def _party(self, config: RunConfig, assignment: Assignment, stage: Stage, step: int) -> Party:
        client, held = assignment.client_id, self._held.get(assignment.client_id)
        if not held or held[0] != assignment or (stage != "advertise" and client not in self._parties):
            raise InputError("its site has restarted since it trained")
        _, start, parameters, secret = held
        if secret != self.secret(assignment):
            raise InputError("it has given up this update, and must train a new one")
        if stage == "advertise" and (client not in self._parties or self._parties[client][0] != step):
            terms = masking_terms(config, assignment.run_id, assignment.round, start)
            weighted = partial(Hiding(config, start.parameters).weighted, decode_tensors(parameters), terms.least)
            pledge = _Pledge(self.memory, assignment, config.rounds if config.privacy.noisy else None)
            name = hmac.digest(secret.encode(), parameters, "sha256")
            self._parties[client] = (step, Party(client, terms, name, weighted, self.signer, pledge))
        return self._parties[client][1]
