"""The test at a run's end that each personal model must pass, against the release, on its client's own scenario."""

import logging
from collections.abc import Sequence
from typing import NamedTuple

from fleetgate.aggregate import release
from fleetgate.aggregate.release.comparison import RATES, Comparison, Results
from fleetgate.core.errors import reason_for
from fleetgate.federation.server.episodes import ServerEpisodes
from fleetgate.federation.server.releasing import as_results, comparison_row
from fleetgate.policy.model import Model
from fleetgate.sim.episode import EpisodeKey
from fleetgate.store.records import Row, global_name, personal_name

log = logging.getLogger(__name__)


class PersonalTest(NamedTuple):
    client: int
    model: Model
    comparison: Comparison | None  # None if the server cannot drive the client's scenario

    def evidence(self) -> Row:
        outcome = release.personal_outcome(self.comparison) if self.comparison else "UNTESTED"
        comparison = comparison_row(self.comparison) if self.comparison else None
        return {
            "client_id": self.client,
            "model_sha256": self.model.sha256,
            "outcome": outcome,
            "comparison": comparison,
        }


def _compared(server: ServerEpisodes, client: int, personal: Model) -> Comparison | None:
    config, released = server.config, server.state.anchors[-1].model
    assert isinstance(released, Model)
    scenario, seeds = config.build_task().clients()[client].name, config.personal_seeds(client)

    def drive(place: int | None, episodes: int) -> Results:
        purpose, model = (personal_name(client), personal) if place is None else (global_name(client), released)
        before = server.results.get(purpose, [])
        keys = [EpisodeKey(scenario, seed) for seed in seeds[len(before) : episodes]]
        server.results[purpose] = before + server.for_release(purpose, model, keys)
        return as_results(server.results[purpose])

    settings = config.release.model_copy(update={"max_episodes": len(seeds)})
    level = release.personal_level(config.client_count, settings)
    try:
        # More reward alone is no reason to hand out a model that may be a little less safe.
        return release.release_test(drive, 1, 1, level, settings, prized=RATES)[0]
    except Exception as error:
        if not server.may_be_the_tasks_fault(error):
            raise
        log.warning("its personal model is not tested: %s", reason_for(error), extra={"client_id": client})
        for purpose in (personal_name(client), global_name(client)):
            server.results.pop(purpose, None)
        return None


def judge_personal(server: ServerEpisodes, models: Sequence[Model]) -> list[PersonalTest]:
    return [
        PersonalTest(client, model, None if client in server.state.private else _compared(server, client, model))
        for client, model in enumerate(models)
    ]
