"""What a site checks of the aggregator: each run's config, each offer of work, and each model."""

from collections.abc import Collection
from typing import NamedTuple

import numpy as np

from fleetgate.core.errors import InputError
from fleetgate.federation.config import RunConfig
from fleetgate.federation.definition import check_model_fits
from fleetgate.federation.interfaces import Offer
from fleetgate.federation.private_updates import multiplier
from fleetgate.policy.model import Model
from fleetgate.privacy.accounting import epsilon_spent

DEMANDED_DELTA = 1e-5
_MOST_LOG_STD = 20.0  # either way. Far past it, training gives NaN, and the client would get the blame


class Demands(NamedTuple):
    """The config comes from the aggregator, so what a site insists on must come from its own operator."""

    masking: bool = False
    epsilon: float | None = None

    def check(self, config: RunConfig) -> None:
        if self.masking and not config.privacy.secure_aggregation:
            raise InputError("its site requires masking, and privacy.secure_aggregation is false")
        if self.epsilon is not None and not (
            config.privacy.noisy and epsilon_spent(multiplier(config), DEMANDED_DELTA, config.rounds) <= self.epsilon
        ):
            raise InputError(f"its site requires an epsilon of at most {self.epsilon:g} at delta {DEMANDED_DELTA:g}")
        if config.faults and (self.masking or self.epsilon is not None):
            raise InputError("its site requires privacy, and faults could make all updates but one known to the server")


def check_offer(offer: Offer, config: RunConfig, client_ids: Collection[int]) -> None:
    for _, round_, client in offer.assignments:
        if client not in client_ids:
            raise InputError(f"the aggregator offered work for client {client}, which is not of this site")
        if not offer.absent_since.get(client, round_) <= round_ < config.rounds:
            raise InputError(f"the aggregator offered round {round_}, or an absence, that this run cannot have")


def check_model(model: Model, config: RunConfig) -> None:
    """Compiled code checks no bounds, so a model of other sizes must never reach it."""
    check_model_fits(model, config.build_task(), "from the aggregator")
    if config.defence.enabled and (worst := float(np.abs(model.parameters["log_std"]).max())) > _MOST_LOG_STD:
        raise InputError(f"the model from the aggregator cannot be trained: its log_std reaches {worst:g} in size")
