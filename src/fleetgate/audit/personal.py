"""From a round's stored episodes to the evidence and outcome of each personal model's test."""

from collections.abc import Mapping

from fleetgate.audit.episodes import Episodes
from fleetgate.audit.plan import Plan, ShapeError
from fleetgate.audit.release import accept_seeds, comparison, outcome_of
from fleetgate.audit.replayed import Replayed
from fleetgate.store.records import Row, global_name, in_personal_test, personal_name

_FIRST_EPISODE = 1_000_000


def _most_episodes(plan: Plan) -> int:
    return int(min(plan.config["release"]["max_episodes"], plan.config["release"]["personal_episodes"]))


def _evidence(plan: Plan, round_: int, client: int, personal: Episodes, released: Episodes) -> Row:
    settings, scenario, driven = plan.config["release"], plan.clients.names[client], len(personal.keys)
    due = [(scenario, seed) for seed in accept_seeds(plan, round_, client, _FIRST_EPISODE, driven)]
    if not (personal.keys == released.keys == due and driven <= _most_episodes(plan)):
        raise ShapeError(f"client {client}'s personal test did not drive its own fresh episodes")
    found = comparison(
        personal, released, settings, (1 - settings["confidence"]) / len(plan.clients.names) / 2, personal=True
    )
    outcome = outcome_of([found]).replace("ROLLBACK", "WORSE")
    if outcome == "UNDECIDED" and driven < _most_episodes(plan):
        raise ShapeError(f"client {client}'s personal test stopped before it had an outcome, or had reached its cap")
    return {"outcome": outcome, "comparison": found}


def check_personal(plan: Plan, played: Replayed, episodes: Mapping[str, Episodes]) -> None:
    """A test that was left out is no fault, since its client then gets the global model."""
    record, left = played.record, {name for name in episodes if in_personal_test(name)}
    recorded, rows = (record.release or {}).get("personal"), None
    if plan.arm.merge == "personal" and played.round == plan.config["rounds"] - 1:
        rows = []
        for client in range(len(plan.clients.names)):
            names = personal_name(client), global_name(client)
            row = {"client_id": client, "model_sha256": record.models[names[0]], "outcome": "UNTESTED"}
            if left.issuperset(names):
                row |= _evidence(plan, played.round, client, episodes[names[0]], episodes[names[1]])
                left -= set(names)
                released = {names[1]: record.summary["release_sha256"]}
                played.expect("release", record.models, released, "the test should drive the release,")
            rows.append(row)
    if left:
        raise ShapeError(f"it has episodes for {sorted(left)}, which no personal test plays")
    played.expect("release", {"personal": recorded}, {"personal": rows}, "the stored episodes give")
