"""One round of the method, step by step. docs/method.md has the same steps in words."""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from fleetgate.aggregate import suspicion
from fleetgate.aggregate.acceptance import Candidate, Decision
from fleetgate.aggregate.bounds import pessimistic_bounds
from fleetgate.aggregate.merge import Cohort, Merged
from fleetgate.aggregate.merge.mean import weighted_average
from fleetgate.aggregate.release import tested_rounds
from fleetgate.aggregate.residuals import residuals
from fleetgate.aggregate.weighting import Scores, Weights
from fleetgate.aggregate.weighting.cap import capped
from fleetgate.core.arrays import Vector
from fleetgate.federation.arms import Arm
from fleetgate.federation.config import RunConfig
from fleetgate.federation.interfaces import Absence, Contribution, Evaluator, Fleet
from fleetgate.federation.progress import Progress
from fleetgate.federation.schedule import called_in
from fleetgate.federation.server.claims import with_claims_checked
from fleetgate.federation.server.episodes import ServerEpisodes
from fleetgate.federation.server.personalising import PersonalTest, judge_personal
from fleetgate.federation.server.releasing import ReleaseTest, judge
from fleetgate.federation.server.scoring import client_rows, refit, reward_scale
from fleetgate.federation.server.state import Anchor, ClientModels, ServerState
from fleetgate.policy.model import Model
from fleetgate.privacy.masks import greatest_weight
from fleetgate.sim.episode import EpisodeResult


class PlayedRound(NamedTuple):
    before: ServerState
    state: ServerState  # with the working model that the round publishes
    arrived: list[Contribution]
    contributions: list[Contribution]  # the same, after the checks
    left_out: dict[int, Absence]
    scores: Scores
    weights: Weights
    merged: Merged
    decision: Decision[Model] | None  # None where each client keeps a model of its own
    episodes: dict[str, list[EpisodeResult]]  # the server's, by purpose
    release_test: ReleaseTest | None
    personal_tests: list[PersonalTest]


@dataclass(frozen=True)
class Federation:
    config: RunConfig
    arm: Arm
    fleet: Fleet
    evaluator: Evaluator
    progress: Progress

    def play_round(self, t: int, before: ServerState) -> PlayedRound:
        config, arm = self.config, self.arm
        state = before.copy()
        server = ServerEpisodes(config, self.evaluator, self.progress, t, state)

        # 1. Refit what the model is expected to score at each difficulty, and the cap on collisions.
        if config.refits(t):
            results = server.fit_grid()
            state.fit = refit(results, state.fit, config, config.build_task())
            state.averages = {}  # they were of residuals from the earlier curves
            if t == 0:
                state.r_scale = reward_scale(results, config)

        # 2. Broadcast. The clients train, score and upload, and each upload goes through the arm's checks.
        self.progress.begin(t, "clients")
        starts = self._personal_models(state) or state.model
        corrections = [state.start.with_parameters(each) for each in arm.merge.corrections(state.parts["merge"])]
        arrived = self.fleet.train(t, starts, self.progress.client, state.absent_since, corrections)
        clients, left_out = [each.client_id for each in arrived], self.fleet.left_out()
        state.note_attendance(t, clients, config.client_count)
        self.progress.begin(t, "aggregate")
        contributions = self._reviewed(arrived, state)

        # Beyond the method: check some of their claims, and name suspects.
        if arm.defended:
            contributions = self._examined(server, arrived, contributions, left_out)

        # 3. Residuals: how each client did for its difficulty.
        scores = self._score(t, contributions, state)

        # 4 to 6. The gate, the score and the weights.
        weights = arm.weighting(scores, state.parts["weighting"])
        if config.caps_weights:
            weights = capped(weights, self._caps(t, clients, state))

        # Merge the uploads.
        cohort = self._cohort(t, contributions, weights, state)
        merged = arm.merge(cohort, state.parts["personal" if arm.merge.personal else "merge"], server.distill)

        if arm.merge.per_client:
            decision = None
            state.model = ClientModels.after(state.model, contributions, merged.parameters, config.client_count)
        else:
            # 7 and 8. Test the candidates on fresh episodes, and fine-tune the one that is chosen.
            decision = Decision.untested(self._candidates(cohort, merged, scores, state), bool(weights.collapse))
            for step in arm.steps:
                decision = step(decision, server, state.parts["acceptance"])
            state.model = decision.model
            if decision.label in ("FALLBACK", "REVERT"):  # or momentum would offer the refused step again, and more
                state.parts["optimiser"].clear()

        # Beyond the method: now and then, test the working model for release.
        # At the run's end, test each personal model against the release.
        personal = self._personal_models(state) if t == config.rounds - 1 else []
        test = self._release(t, state, server) if t in tested_rounds(config.rounds, config.release) else None
        outcome = decision, server.results, test, judge_personal(server, personal)
        return PlayedRound(before, state, arrived, contributions, left_out, scores, weights, merged, *outcome)

    def _personal_models(self, state: ServerState) -> list[Model]:
        return list(map(state.model_of, range(self.config.client_count))) if self.arm.merge.personal else []

    def _cohort(self, t: int, contributions: list[Contribution], weights: Weights, state: ServerState) -> Cohort:
        config, clients = self.config, [each.client_id for each in contributions]
        uploads, trust = (
            [each.update.parameters for each in contributions],
            [each.update.trust for each in contributions],
        )
        steps = [config.local_gradient_steps] * len(clients)
        cohort = Cohort(state.start.parameters, uploads, weights.weights, steps, clients, t, trust, config.client_count)
        if not self.arm.merge.personal:
            return cohort
        state.private = tuple(
            sorted({*state.private, *(each.client_id for each in contributions if each.own_scenario)})
        )
        platforms = [
            (math.nan,) * len(platform) if client in state.private else platform
            for client, platform in enumerate(config.build_task().platforms())
        ]
        # So that momentum follows what they learned, and not a change in whose model counts most.
        start = weighted_average([state.model_of(client).parameters for client in clients], weights.weights)
        return cohort._replace(start=start, platforms=platforms)

    def _release(self, t: int, state: ServerState, server: ServerEpisodes) -> ReleaseTest:
        test = judge(server, state.model, state.anchors)
        if test.outcome == "RELEASE":
            state.anchors += (Anchor(state.model, t),)
        elif test.outcome == "ROLLBACK":
            state.model = state.anchors[-1].model
            if self.arm.merge.per_client and isinstance(state.model, Model):  # the start, which they all shared
                state.model = ClientModels([state.model] * self.config.client_count)
            state.parts["optimiser"].clear()
            state.parts["personal"].clear()
        return test

    def _reviewed(self, contributions: list[Contribution], state: ServerState) -> list[Contribution]:
        updates = {each.client_id: each.update for each in contributions}
        starts = {client: state.model_of(client).parameters for client in updates}
        for check in self.arm.checks:
            updates = check.review(updates, starts, state.parts["checks"])
        return [each._replace(update=updates[each.client_id]) for each in contributions]

    def _examined(
        self,
        server: ServerEpisodes,
        arrived: list[Contribution],
        reviewed: list[Contribution],
        left_out: dict[int, Absence],
    ) -> list[Contribution]:
        config = self.config
        if config.defence.checked_clients and not (self.arm.weighting.by_share or config.privacy.secure_aggregation):
            reviewed = with_claims_checked(server, arrived, reviewed)
        measures = {each.client_id: each.update.measures for each in reviewed}
        measures |= {client: {"refused": 1} for client, why in left_out.items() if why.cause == "refused"}
        suspicion.weigh(server.round, measures, server.state.parts["suspicion"])
        return reviewed

    def _caps(self, t: int, clients: list[int], state: ServerState) -> Vector:
        suspects = suspicion.suspects(state.parts["suspicion"])
        most = self.config.defence.weight_cap if self.arm.defended else len(clients)
        caps: Vector = np.array([1.0 if client in suspects else most for client in clients]) / len(clients)
        if self.config.defence.takes_a_median:  # so that the bad have under half of the weight
            caps = np.minimum(caps, 1 / (2 * self.config.defence.tolerated_of(len(clients)) + 1))
        if self.config.privacy.secure_aggregation:
            caps = np.minimum(caps, greatest_weight(len(clients), len(called_in(self.config, t))))
        return caps

    def _score(self, t: int, contributions: list[Contribution], state: ServerState) -> Scores:
        config, scoring = self.config, self.config.scoring
        if config.privacy.noisy:  # so no client has sent a scalar
            share = 1 / len(contributions)
            rows = [{"round": t, "client_id": each.client_id, "p": share} for each in contributions]
            return Scores(t, {"p": np.full(len(rows), share)}, rows)
        clients, updates = [each.client_id for each in contributions], [each.update for each in contributions]
        counts = {
            channel: [round(update.rates[channel] * scoring.episodes) for update in updates]
            for channel in updates[0].rates
        }
        bounds = pessimistic_bounds(counts, scoring.episodes, scoring.confidence)
        difficulty = np.array([update.difficulty for update in updates])
        assert state.fit, "round 0 fits the curves"
        columns, state.averages = residuals(bounds, difficulty, clients, state.fit, state.averages, config.sgda.alpha)
        columns["p"] = np.full(len(updates), 1 / len(updates))  # every client has the same budget of steps
        columns["d"] = difficulty
        return Scores(t, columns, client_rows(t, contributions, counts, columns, state.fit, config))

    def _candidates(self, cohort: Cohort, merged: Merged, scores: Scores, state: ServerState) -> dict[Candidate, Model]:
        previous = state.start
        if merged.parameters[0] is cohort.start:  # the merge took no step, and momentum must not take one for it
            state.parts["optimiser"].clear()
        own = previous.with_parameters(self.arm.optimiser(cohort.start, merged.parameters[0], state.parts["optimiser"]))
        if self.arm.weighting.by_share:  # so there is no other average to fall back on
            return {Candidate.PREVIOUS: previous, Candidate.AVERAGE: own}
        by_share = cohort._replace(weights=scores.columns["p"])
        average = previous.with_parameters(self.arm.fallback(by_share, merged.parameters[0]))
        return {Candidate.PREVIOUS: previous, Candidate.AVERAGE: average, Candidate.AGGREGATE: own}
