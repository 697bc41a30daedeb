"""The merges of a private run. They talk to the clients or the store, so they are not among the pure ones."""

import logging
from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np

from fleetgate.aggregate.merge import Cohort, Distill, Merge, Merged
from fleetgate.core.tensors import State
from fleetgate.federation.config import RunConfig
from fleetgate.federation.interfaces import Fleet
from fleetgate.federation.private_updates import Hiding, masking_terms
from fleetgate.privacy import masks
from fleetgate.privacy.messages import BUDGET_SPENT, Stage
from fleetgate.privacy.noise import gaussian
from fleetgate.privacy.opening import NotOpenedError, open_sum
from fleetgate.store.interface import RunStore
from fleetgate.store.ledger import charge, sums_charged

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class _Private(Merge):
    config: RunConfig
    store: RunStore

    @property
    def _spent(self) -> bool:
        """The budget is one sum for each round. So each that a retry opened takes one from the run's end."""
        return self.config.privacy.noisy and sums_charged(self.store) >= self.config.rounds

    def _terms(self) -> dict[str, float | None]:
        return {"sums_charged": sums_charged(self.store)} if self.config.privacy.noisy else {}

    def _no_step(self, cohort: Cohort, flag: str) -> Merged:
        return Merged([cohort.start], round_terms=self._terms(), flags=[flag])


@dataclass(frozen=True)
class NoisySum(_Private):
    """The server sees the updates, and adds the noise."""

    name = "noisy"

    def __call__(self, cohort: Cohort, state: State, distill: Distill | None = None) -> Merged:
        if self._spent:
            return self._no_step(cohort, "BUDGET_SPENT")
        hiding = Hiding(self.config, cohort.start)
        total = sum((hiding.update(upload) for upload in cohort.uploads), np.zeros(hiding.size))
        charge(self.store)
        step = (total + gaussian(hiding.size, hiding.noise)) / len(cohort.uploads)
        return Merged([hiding.after(step)], round_terms=self._terms())


@dataclass(frozen=True)
class MaskedSum(_Private):
    """The clients weigh and mask their own updates. Under a budget they also add the noise, between them."""

    name = "masked"
    fleet: Fleet
    _at_fault: set[int] = field(default_factory=set)  # whose shares once kept a sum shut

    def __call__(self, cohort: Cohort, state: State, distill: Distill | None = None) -> Merged:
        if self._spent:
            return self._no_step(cohort, "BUDGET_SPENT")
        config, hiding = self.config, Hiding(self.config, cohort.start)
        terms = masking_terms(config, self.store.header.run_id, cohort.round, self.fleet.broadcast())
        shares = [1 / len(terms.called)] * len(cohort.clients) if terms.equal_weights else cohort.weights.tolist()
        weights = {c: share for c, share in zip(cohort.clients, shares, strict=True) if c not in self._at_fault}

        def ask(stage: Stage, prompts: Mapping[int, bytes]) -> Mapping[int, bytes | str]:
            # When the clients count it, since it is then out of their hands.
            if stage == "mask" and config.privacy.noisy:
                charge(self.store)
            answers = self.fleet.ask(stage, prompts, terms.least)
            # Their counts are ahead of a store that was restored from a backup.
            if config.privacy.noisy and list(answers.values()).count(BUDGET_SPENT) > len(terms.called) - terms.least:
                charge(self.store, config.rounds - sums_charged(self.store))
            return answers

        try:
            total, survivors = open_sum(weights, terms, ask, self.fleet.signer)
        except NotOpenedError as error:
            self._at_fault.update(error.at_fault)
            raise
        step, weight = masks.dequantised(total, hiding.bound), sum(weights[client] for client in survivors)
        in_sum = {"in_sum": [client in survivors for client in cohort.clients]}
        flags = [] if len(survivors) == len(cohort.clients) else ["DROPOUT"]
        if step is None or not weight:
            log.warning("a client has spoilt the sum, and masking hides which", extra={"round": cohort.round})
            return Merged([cohort.start], in_sum, self._terms(), [*flags, "SUM_REFUSED"])
        return Merged([hiding.after(step / weight)], in_sum, self._terms(), flags)


def merge_of(config: RunConfig, own: Merge, store: RunStore, fleet: Fleet) -> Merge:
    """`own` is the arm's."""
    if config.privacy.secure_aggregation:
        return MaskedSum(config, store, fleet)
    return NoisySum(config, store) if config.privacy.noisy else own
