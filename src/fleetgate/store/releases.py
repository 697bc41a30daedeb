"""Which model a run hands out: what its tests decided, and what people decided by hand, which needs no lease."""

import re
from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from typing import TYPE_CHECKING, Literal

from fleetgate.core.errors import InputError
from fleetgate.store.by_hand import put_decision, signed
from fleetgate.store.contents import finished_round, published_models
from fleetgate.store.interface import RunStore
from fleetgate.store.records import BY_HAND, Row, built, decode

if TYPE_CHECKING:
    from fleetgate.policy.model import Model

# A run without the release test, such as one under the protocol, hands out its latest round.
How = Literal["start", "test", "latest", "promotion", "rollback"]


@dataclass(frozen=True)
class Release:
    round: int | None  # None for the starting model
    model_sha256: str
    how: How
    rounds_done: int  # when it became the release
    within_bound: bool = False  # of the release test's error
    # Of a decision by hand:
    reason: str | None = None
    by: str | None = None
    at: str | None = None


def tests_releases(store: RunStore) -> bool:
    return bool(store.header.config.get("release", {}).get("enabled"))


def own_releases(store: RunStore, summaries: Sequence[Row]) -> list[Release]:
    """Those that the run made by itself, from its start on."""
    rows = [row for row in summaries if row.get("release_outcome") == "RELEASE"]
    how: How = "test"
    if not tests_releases(store):
        rows, how = list(summaries[-1:]), "latest"
    made = [Release(row["round"], row["model_sha256"], how, row["round"] + 1, how == "test") for row in rows]
    start_is_within = store.header.config.get("parent", {}).get("within_bound", True)
    return [Release(None, store.header.initial_model_sha256, "start", 0, start_is_within), *made]


def decisions_by_hand(store: RunStore) -> list[str]:
    """The names of their documents."""
    return [name for name in store.documents() if re.fullmatch(BY_HAND, name)]


def _by_hand(store: RunStore) -> list[Release]:
    sources = {name: f"{name} of {store.name}" for name in decisions_by_hand(store)}
    return [built(Release, decode(store.get_document(name), source), source) for name, source in sources.items()]


def releases(store: RunStore, summaries: Sequence[Row] | None = None) -> list[Release]:
    """In the order in which they were made. The last is the run's release."""
    summaries = store.summaries() if summaries is None else summaries
    # A restore may drop rounds. A decision stands while its model does, since the rest will be played the same again.
    by_hand = [each for each in _by_hand(store) if each.round is None or each.round < len(summaries)]
    made = [*own_releases(store, summaries), *by_hand]
    return sorted(made, key=lambda each: 0 if each.how == "latest" else each.rounds_done)


def chosen_round(store: RunStore, round_: int | None) -> int | None:
    """The round that a user named, or else the release's. None is the starting model."""
    return releases(store)[-1].round if round_ is None else round_


def models_of(store: RunStore, round_: int | None, client: int | None = None) -> list["Model"]:
    """As `published_models`, but None is the starting model."""
    return published_models(store, round_, client, start=round_ is None)


def promote(store: RunStore, round_: int, reason: str) -> Release:
    record, history = finished_round(store, round_), releases(store)
    published_models(store, round_)  # which refuses one that was pruned or is damaged
    if record.summary.get("release_outcome") == "ROLLBACK":
        raise InputError(f"round {round_} went back to an earlier release, so it has no working model of its own")
    if history[-1].model_sha256 == record.summary["model_sha256"]:
        raise InputError(f"the model of round {round_} is the release already")
    return _record(store, Release(round_, record.summary["model_sha256"], "promotion", 0), reason)


def roll_back(store: RunStore, reason: str) -> Release:
    """To the release before. Each further call goes back one more."""
    standing: list[Release] = []
    for each in releases(store):
        if each.how != "rollback":
            standing.append(each)
        while each.how == "rollback" and len(standing) > 1 and standing[-1].round != each.round:
            standing.pop()
    if len(standing) < 2:
        raise InputError("the release is the starting model, so there is nothing to go back to")
    models_of(store, standing[-2].round)
    return _record(store, replace(standing[-2], how="rollback", within_bound=False), reason)


def _record(store: RunStore, release: Release, reason: str) -> Release:
    reason, by, at = signed(reason)
    release = replace(release, rounds_done=store.rounds_done(), reason=reason, by=by, at=at)
    put_decision(store, "release-by-hand", asdict(release))
    return release
