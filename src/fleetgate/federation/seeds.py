"""A run's seed plan, and the check of the seeds that it used against that plan."""

from collections import defaultdict
from collections.abc import Iterator
from typing import Any, NamedTuple

from fleetgate.aggregate import release
from fleetgate.aggregate.acceptance import Candidate
from fleetgate.federation.config import RunConfig
from fleetgate.federation.schedule import client_scenarios, schedule
from fleetgate.scenarios.streams import GENERATOR_VERSION, MAX_EPISODES, Role, SeedBlock, check_plan, departures
from fleetgate.sim.task import Task
from fleetgate.store.contents import round_record, server_episodes
from fleetgate.store.interface import RunStore
from fleetgate.store.records import Row, decode, in_personal_test, in_release_test

DOCUMENT = "seeds.json"
_CLIENT_TELEMETRY: dict[Role, str] = {"train": "train", "local-score": "score"}
_SERVER_PURPOSES: dict[Role, tuple[str, ...]] = {
    "fit": ("fit",),
    "accept": tuple(Candidate),
    "ft": ("ft_sample",),
    "distill": ("distill",),
}


def _blocks(config: RunConfig, task: Task) -> Iterator[SeedBlock]:
    arm, clients, suites = config.find_arm(), client_scenarios(config), task.suites()
    server_uses: dict[Role, int] = {
        use.suite: use.of_each(len(suites[use.suite].scenarios)) for use in arm.server_episodes()
    }
    for round_, called in enumerate(schedule(config).called):
        uses: dict[Role, int] = {"train": MAX_EPISODES, "local-score": config.scoring.episodes}
        if config.refits(round_):
            uses["fit"] = config.scoring.episodes
        uses |= server_uses
        for role, episodes in uses.items():
            local = role in _CLIENT_TELEMETRY
            slots = {id_: clients[id_] for id_ in called} if local else dict(enumerate(suites[role].scenarios))
            for slot, scenario in slots.items():
                first = config.streams.seeds(role, round_, slot, episodes)[0]
                yield SeedBlock(role, round_, slot if local else None, scenario.name, scenario.sha256, first, episodes)


def _release_blocks(config: RunConfig, task: Task) -> Iterator[SeedBlock]:
    scenarios = task.suites()["accept"].scenarios
    most = release.most_of_each(len(scenarios), config.release)
    for round_ in release.tested_rounds(config.rounds, config.release):
        for slot, scenario in enumerate(scenarios):
            first = config.release_seeds(round_, slot)[0]
            yield SeedBlock("accept", round_, None, scenario.name, scenario.sha256, first, most)
    for client, scenario in enumerate(task.clients() if config.find_arm().merge.personal else ()):
        seeds = config.personal_seeds(client)
        yield SeedBlock("accept", config.rounds - 1, client, scenario.name, scenario.sha256, seeds[0], len(seeds))


def seed_plan(config: RunConfig, task: Task) -> dict[str, Any]:
    blocks, for_release = list(_blocks(config, task)), list(_release_blocks(config, task))
    check_plan(blocks + for_release, config.namespace)
    return {
        "generator_version": GENERATOR_VERSION,
        "namespace": config.namespace,
        "arm": config.arm,
        "run_seed": config.seed,
        "blocks": [block._asdict() for block in blocks],
    } | ({"release_blocks": [block._asdict() for block in for_release]} if for_release else {})


def _client_departures(block: SeedBlock, client: Row) -> list[str]:
    """A client tells only its first and last seed and their number, and only as telemetry."""
    first, last, episodes = (
        client.get(f"{_CLIENT_TELEMETRY[block.role]}_{name}") for name in ("first_seed", "last_seed", "episodes")
    )
    if first is None or last is None or episodes is None:
        return []
    if last - first + 1 != episodes or not 0 < episodes <= MAX_EPISODES or abs(first) > 2**53:
        return [f"{block} ran {episodes:.17g} episodes on the seeds {first:.17g} to {last:.17g}"]
    return departures(block, range(int(first), int(last) + 1))


class SeedCheck(NamedTuple):
    """Each way in which the finished rounds left the plan, in words."""

    server: list[str]
    clients: list[str]  # by their own telemetry


def check_seeds_used(store: RunStore) -> SeedCheck:
    plan, planned = decode(store.get_document(DOCUMENT), DOCUMENT), defaultdict(list)
    for fields in plan["blocks"]:
        planned[fields["round"]].append(SeedBlock(**fields))
    blocks = (SeedBlock(**fields) for fields in plan.get("release_blocks", ()))
    for_release = {(block.round, block.scenario, block.client): block for block in blocks}
    check = SeedCheck([], [])
    for round_ in range(store.rounds_done()):
        record = round_record(store, round_)
        used, clients = defaultdict(list), {row["client_id"]: row for row in record.clients}
        for episode in server_episodes(store, record):
            purpose = episode["purpose"].removeprefix("sham_")
            used[purpose, episode["scenario"]].append(episode["seed"])
        for client in sorted(clients.keys() - {block.client for block in planned[record.round]}):
            check.server.append(f"client {client} trained in round {record.round}, which has no seeds for it")
        for block in planned[record.round]:
            if block.client is not None:
                check.clients.extend(_client_departures(block, clients.get(block.client, {})))
                continue
            for purpose in _SERVER_PURPOSES[block.role]:
                check.server.extend(departures(block, used.pop((purpose, block.scenario), [])))
        for purpose, name in list(used):
            whose = int(purpose.rpartition("_")[2]) if in_personal_test(purpose) else None
            if (in_release_test(purpose) or whose is not None) and (most := for_release.get((round_, name, whose))):
                seeds = used.pop((purpose, name))  # the test may have stopped early
                check.server.extend(departures(most._replace(episodes=min(len(seeds), most.episodes)), seeds))
        check.server.extend(
            f"round {record.round} ran unplanned {purpose} episodes on {name}" for purpose, name in used
        )
    return check
