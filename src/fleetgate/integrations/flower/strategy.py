"""The strategy: FedAvg's sampling and evaluation, with SGDA in place of its average."""

import logging
import math
from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from typing import Any, get_args

from flwr.app import ArrayRecord, ConfigRecord, Message, MetricRecord
from flwr.serverapp import Grid
from flwr.serverapp.strategy import FedAvg, Result
from numpy.typing import ArrayLike

from fleetgate.aggregate.acceptance import Candidate, Decision, Label
from fleetgate.aggregate.settings import CurveSettings
from fleetgate.aggregate.weighting import entropy
from fleetgate.api.sgda import Sgda
from fleetgate.core.errors import InputError
from fleetgate.core.settings import validated
from fleetgate.core.tensors import Tensors
from fleetgate.integrations.flower.releases import Releases
from fleetgate.integrations.flower.replies import CLIENT_ID, Reply, as_numpy, averaged, read_reply
from fleetgate.integrations.flower.server_ops import ServerOps

log = logging.getLogger("flwr")  # beside Flower's own lines
_GRID_KEYS = {"d", "sr", "cr", "episodes"}


class SgdaStrategy(FedAvg):
    """Weighs each reply by how safely its client did for the difficulty that it faced.

    A training reply holds the arrays, and the metrics d, sr, cr, episodes and, if the fit grid has it, v.

    score_grid: `(server_round, arrays)` gives a dict of the same names, for the server's own scenarios.
    rule: By default `Sgda()`. It keeps the moving averages, so each run needs a new one.
    refit_every: Rounds between calls of `score_grid`, or None for the first round only.
    server_ops: Without it, every round publishes its weighted average.
    releases: Tests some rounds' models for release, and keeps the one to hand out.
    options: FedAvg's, such as fraction_train.
    """

    def __init__(
        self,
        score_grid: Callable[[int, ArrayRecord], Mapping[str, ArrayLike]],
        *,
        rule: Sgda | None = None,
        refit_every: int | None = 10,
        server_ops: ServerOps | None = None,
        releases: Releases | None = None,
        **options: Any,
    ) -> None:
        super().__init__(**options)
        self._score_grid, self._rule, self._server_ops = score_grid, rule or Sgda(), server_ops
        self._curves = validated(
            CurveSettings, {"refit_every": "never" if refit_every is None else refit_every}, "setting"
        )
        self._previous: ArrayRecord | None = None
        self._releases = releases
        self._has_violations, self._own_metrics = False, options.get("train_metrics_aggr_fn")

    def start(self, grid: Grid, initial_arrays: ArrayRecord, num_rounds: int = 3, *more: Any, **options: Any) -> Result:
        if self._releases:
            self._releases._begin(initial_arrays, num_rounds)
        return super().start(grid, initial_arrays, num_rounds, *more, **options)

    def summary(self) -> None:
        log.info("\t├──> SGDA: refit_every %s, ServerOps %s", self._curves.refit_every, bool(self._server_ops))
        super().summary()

    def configure_train(
        self, server_round: int, arrays: ArrayRecord, config: ConfigRecord, grid: Grid
    ) -> Iterable[Message]:
        if self._curves.refits(server_round - 1):  # Flower counts rounds from 1
            rates = self._score_grid(server_round, arrays)
            if not (isinstance(rates, Mapping) and rates.keys() - {"v"} == _GRID_KEYS):
                raise InputError("score_grid must return a dict with d, sr, cr, episodes and, if the task has it, v")
            self._rule.fit(**rates)
            self._has_violations = rates.get("v") is not None
        self._previous = arrays
        return list(super().configure_train(server_round, arrays, config, grid))

    def aggregate_train(
        self, server_round: int, replies: Iterable[Message]
    ) -> tuple[ArrayRecord | None, MetricRecord | None]:
        model, metrics = self._working_model(server_round, replies)
        if not self._releases:
            return model, metrics
        if outcome := self._releases._test(server_round, model):
            log.info("Release test: %s", outcome)
        metrics.update(released=int(outcome == "RELEASE"), rolled_back=int(outcome == "ROLLBACK"))
        metrics["release_round"] = self._releases.round
        return ArrayRecord(dict(self._releases.arrays)) if outcome == "ROLLBACK" else model, metrics

    def _working_model(self, server_round: int, replies: Iterable[Message]) -> tuple[ArrayRecord, MetricRecord]:
        if self._previous is None:
            raise InputError("aggregate_train needs the model that configure_train was given")
        model, messages = as_numpy(self._previous), list(replies)
        if not (valid := self._valid(messages, model)):
            return self._previous, MetricRecord({"refused": len(messages)})
        shares = self._fill_shares([reply.metrics for reply in valid])
        clients = [reply.client for reply in valid]
        scalars = {name: [reply.scalars[name] for reply in valid] for name in valid[0].scalars}
        weighed = self._rule.weigh(**scalars, shares=shares, clients=clients, round=server_round - 1)

        metrics = MetricRecord({"clients": clients, "refused": len(messages) - len(valid)})
        metrics.update({name: getattr(weighed, name).tolist() for name in ("weights", "gate", "score")})
        metrics.update(beta=weighed.beta, k_eff=math.exp(entropy(weighed.weights)), collapsed=int(weighed.collapsed))
        if self._own_metrics:
            metrics.update(self._own_metrics([reply.content for reply in valid], self.weighted_by_key))
        aggregate = averaged(valid, weighed.weights, model)
        if not self._server_ops:
            return aggregate, metrics

        candidates = {
            Candidate.PREVIOUS: self._previous,
            Candidate.AVERAGE: averaged(valid, weighed.terms["p"], model),
            Candidate.AGGREGATE: aggregate,
        }
        decision = self._server_ops._decide(server_round, Decision.untested(candidates, weighed.collapsed))
        log.info("ServerOps: %s", " ".join([str(decision.label), *decision.flags]))
        metrics.update({label.lower(): int(label == decision.label) for label in get_args(Label)})
        metrics["ft_applied"] = int(decision.published == Candidate.FINETUNED)
        return decision.model, metrics

    def aggregate_evaluate(self, server_round: int, replies: Iterable[Message]) -> MetricRecord | None:
        messages = list(replies)
        contents = [message.content for message in messages if not message.has_error()]
        self._fill_shares([metrics for content in contents for metrics in content.metric_records.values()])
        return super().aggregate_evaluate(server_round, messages)

    def _fill_shares(self, records: list[MetricRecord]) -> list[Any]:
        """Unless every reply has a share, all get 1. It is written in, since Flower's averages of metrics read it."""
        key = self.weighted_by_key
        lacking = sum(key not in metrics for metrics in records)
        if 0 < lacking < len(records):
            log.warning("%r is missing from %d of %d replies, so the shares are equal", key, lacking, len(records))
        if lacking:
            for metrics in records:
                metrics[key] = 1
        return [metrics[key] for metrics in records]

    def _valid(self, messages: list[Message], model: Tensors) -> list[Reply]:
        """In the order of their ids, so that no sum depends on the order of arrival."""
        valid = []
        for message in messages:
            try:
                valid.append(read_reply(message, model, self._has_violations, self.weighted_by_key))
            except InputError as error:
                log.warning("The reply of node %d is left out: %s", message.metadata.src_node_id, error)
        if twice := [client for client, times in Counter(reply.client for reply in valid).items() if times > 1]:
            raise InputError(f"two replies have the {CLIENT_ID} {twice[0]}")
        return sorted(valid, key=lambda reply: reply.client)
