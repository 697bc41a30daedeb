"""Checking a few clients' scores each round, by driving their uploads on the very episodes that they scored."""

import logging
from collections.abc import Sequence

from fleetgate.aggregate import suspicion
from fleetgate.aggregate.bounds import CHANNELS, SUCCESS
from fleetgate.aggregate.selection import lots
from fleetgate.core.errors import reason_for
from fleetgate.federation.interfaces import Contribution
from fleetgate.federation.schedule import client_scenarios
from fleetgate.federation.server.episodes import ServerEpisodes
from fleetgate.sim.episode import EpisodeKey, count

# For each episode. The same episode seldom ends otherwise on another CPU, but another episode often does.
_ALLOWED_IF_REPEATED, _ALLOWED_OTHERWISE = 0.1, 0.5
log = logging.getLogger(__name__)


def _chosen(server: ServerEpisodes, reviewed: Sequence[Contribution]) -> list[int]:
    """Those in doubt, the one that has claimed the most so far, and others by lot.

    This round's claims have no say, or an honest client would be checked just when it was lucky.
    """
    state, config = server.state, server.config
    doubts, wanted = state.parts["suspicion"], config.defence.checked_clients
    # Drawn from the uploads, so that no client knows beforehand when it is safe to lie.
    lot = lots(repr([each.update.measures["update_norm"] for each in reviewed]), server.round, config.client_count)
    named = suspicion.suspects(doubts)
    clients = sorted((each.client_id for each in reviewed if each.client_id not in named), key=lot.__getitem__)
    doubted = [client for client in clients if suspicion.in_doubt(client, "claims", doubts)]
    others = [client for client in clients if client not in doubted]

    def claimed(client: int) -> float:
        averages = state.averages.get(client, {})
        return -sum(channel.worse * averages.get(f"ema_{channel.bound}", 0.0) for channel in CHANNELS)

    boldest = [max(others, key=claimed)] if others and wanted > 1 else []
    return sorted(doubted + list(dict.fromkeys(boldest + others))[:wanted])


def _check(server: ServerEpisodes, claim: Contribution) -> dict[str, float]:
    config, client, rates = server.config, claim.client_id, claim.update.rates
    scenario, episodes = client_scenarios(config)[client], config.scoring.episodes
    if claim.own_scenario:  # one of ours stands in for it, so much easier that an honest site does no better
        half = claim.update.measures["d_claimed"] / 2
        scenario = min(config.build_task().suites()["fit"].scenarios, key=lambda each: abs(each.difficulty - half))
    keys = [
        EpisodeKey(scenario.name, seed) for seed in config.streams.seeds("local-score", server.round, client, episodes)
    ]
    try:
        results = server.for_claim(server.state.start.with_parameters(claim.update.parameters), keys)
    except Exception as error:
        if not server.may_be_the_tasks_fault(error):
            raise
        log.warning(
            "its claim is not checked: %s", reason_for(error), extra={"round": server.round, "client_id": client}
        )
        return {}
    found = count(results)
    successes = round(rates[SUCCESS] * episodes)
    unsafe = round(sum(rate for channel, rate in rates.items() if channel != SUCCESS) * episodes)
    repeated = not (claim.own_scenario or (config.own_task and config.own_task.seeding == "unrepeatable"))
    return {
        "check_successes": found.successes,
        "check_unsafe": found.collisions + found.violations,
        "check_steps": sum(result.steps for result in results),
        "misreported": successes - found.successes + found.collisions + found.violations - unsafe,
        "misreported_allowed": episodes * (_ALLOWED_IF_REPEATED if repeated else _ALLOWED_OTHERWISE),
    }


def with_claims_checked(
    server: ServerEpisodes, arrived: Sequence[Contribution], reviewed: Sequence[Contribution]
) -> list[Contribution]:
    """`reviewed`, with what was found. A client scored its upload as it `arrived`, before any clipping."""
    chosen = _chosen(server, reviewed)
    found = {each.client_id: _check(server, each) for each in arrived if each.client_id in chosen}
    return [
        each._replace(update=each.update.measured(each.update.parameters, **found.get(each.client_id, {})))
        for each in reviewed
    ]
