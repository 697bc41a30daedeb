"""From a round's stored episodes to its release test's evidence and outcome, and the run's list of releases."""

import hashlib
import math
from collections.abc import Mapping

import numpy as np
from scipy.special import logsumexp

from fleetgate.audit.episodes import Episodes
from fleetgate.audit.plan import COLLISION, SUCCESS, Plan, ShapeError
from fleetgate.audit.replayed import Replayed
from fleetgate.core.arrays import Vector
from fleetgate.store.records import CANDIDATE, RoundRecord, Row, anchor_name, in_release_test, learner_list

_STAKES = np.array([0.9, 0.6, 0.4, 0.25, 0.15, 0.08])
_SIGNS = {"sr": 1, "cr": -1, "c_ind": -1, "reward": 1}
_Z = 2.5
# A seed has its namespace (2 bits) and role (4), then its round and scenario (27), then its episode (20).
_NAMESPACES = ("main", "pilot", "tuning", "development")
_ACCEPT_ROLE, _FIRST_EPISODE = 6, 600_000


def _rejects(values: Vector, bound: float, level: float) -> bool:
    """That their mean is `bound` or more."""
    wealth = np.log1p(np.outer(_STAKES / (1 - bound), bound - values)).sum(axis=1)
    return bool(logsumexp(wealth, b=1 / len(_STAKES)) + math.log(level) >= 0)


def _measures(episodes: Episodes, n: int) -> dict[str, Vector]:
    events = {"sr": episodes.events[SUCCESS], "cr": episodes.events[COLLISION], "c_ind": episodes.unsafe}
    return {name: values[:n] for name, values in (events | {"reward": episodes.reward}).items()}


def comparison(candidate: Episodes, release: Episodes, settings: Row, level: float, *, personal: bool = False) -> Row:
    n, margins = len(release.keys), {rate: settings[f"margin_{rate}"] for rate in ("sr", "cr", "c_ind")}
    new, old = _measures(candidate, n), _measures(release, n)
    gain = {name: sign * (new[name] - old[name]) for name, sign in _SIGNS.items()}
    mean = {name: math.fsum(values) / n for name, values in gain.items()}
    se = {name: math.sqrt(math.fsum((gain[name] - mean[name]) ** 2) / max(n - 1, 1) / n) for name in gain}
    idle = _rejects(old["sr"], 0.5, level)
    held = [rate for rate in margins if _rejects(-gain[rate], margins[rate], level)]
    busy, keeps_half = 2 * old["sr"].sum() >= n, bool(2 * new["sr"].sum() >= old["sr"].sum())
    judged = margins if busy else ["sr"]
    gains = [name for name in (margins if personal else gain) if mean[name] > _Z * se[name]]
    loss = -min(mean[rate] for rate in margins)
    paid = [rate for rate in margins if mean[rate] > margins[rate] and 2 * mean[rate] > loss]
    return {
        "episodes": n,
        "changes": {
            name: {"candidate": math.fsum(new[name]) / n, "release": math.fsum(old[name]) / n}
            | {"gain": mean[name], "se": se[name]}
            for name in gain
        },
        "idle": idle,
        "held": held,
        "worse": [rate for rate in judged if -mean[rate] > margins[rate] and _rejects(gain[rate], 0, level)],
        "gains": gains,
        "holds": all(rate in held for rate in (["sr"] if idle else margins)),
        "better": bool(gains) if busy else "reward" in gains or _rejects(-gain["sr"], 0, level),
        "trades": "sr" in paid or (keeps_half and "c_ind" in paid),
        "flat": not any(mean[rate] + _Z * se[rate] >= margins[rate] / 2 for rate in margins),
    }


def outcome_of(comparisons: list[Row]) -> str:
    latest = comparisons[-1]
    if any(each["worse"] for each in comparisons):
        return "ROLLBACK" if latest["worse"] and not latest["trades"] else "WORSE"
    if latest["better"]:
        return "RELEASE" if all(each["holds"] for each in comparisons) else "UNDECIDED"
    return "NO_GAIN" if latest["holds"] and latest["flat"] else "UNDECIDED"


def accept_seeds(plan: Plan, round_: int, slot: int, first: int, count: int) -> range:
    config, parent = plan.config, plan.config.get("parent")
    stream = f"{config['namespace']}/accept/{config['seed']}"
    if parent:
        stream += f"/{parent.get('run_id', '')}/{parent['model_sha256']}"
    block = int(hashlib.sha256(stream.encode()).hexdigest()[:16], 16) + (round_ << 12)
    owner = (_NAMESPACES.index(config["namespace"]) << 4 | _ACCEPT_ROLE) << 47
    start = owner | (block + slot) % 2**27 << 20 | first
    return range(start, start + count)


class Releases:
    """The run's releases so far, by the audit's own account."""

    def __init__(self, plan: Plan) -> None:
        config = plan.config
        self._plan, self._settings = plan, config.get("release", {})
        tests = min(self._settings["candidates"], config["rounds"]) if self._settings.get("enabled") else 0
        self._rounds = {k * config["rounds"] // tests - 1 for k in range(1, tests + 1)}
        self._level = (1 - self._settings["confidence"]) / tests / 2 if tests else math.nan
        origin: Row = {"run_id": None, "round": None}
        start = {"model_sha256": plan.header.initial_model_sha256}
        self._anchors: list[Row] = [origin | each for each in (*config.get("parent", {}).get("earlier", ()), start)]

    @property
    def current(self) -> str:
        """The name of its episodes in a test."""
        return anchor_name(len(self._anchors) - 1)

    def take_recorded(self, record: RoundRecord, *, before: bool) -> None:
        """Those that a round began or ended with, by its own word. So a fault is reported only once."""
        summary, tested_against = record.summary, record.release["comparisons"] if record.release else []
        if tested_against:
            self._anchors = [{name: each[name] for name in self._anchors[0]} for each in tested_against]
        recorded = {"round": summary.get("release_round"), "model_sha256": summary.get("release_sha256")}
        is_new = all(value != self._anchors[-1][name] for name, value in recorded.items())
        if self._rounds and is_new and not (before and tested_against):
            self._anchors.append({"run_id": None} | recorded)

    def replay(self, played: Replayed, episodes: Mapping[str, Episodes], candidate: str) -> str:
        """`candidate` is the model that the arm's rules gave. Returns the working model, which a rollback changes."""
        record, driven = played.record, {name: own for name, own in episodes.items() if in_release_test(name)}
        tested = played.round in self._rounds
        models = [candidate, *(each["model_sha256"] for each in self._anchors)]
        names = (
            dict(zip([CANDIDATE, *map(anchor_name, range(len(self._anchors)))], models, strict=True)) if tested else {}
        )
        if set(driven) != set(names):
            raise ShapeError(f"it has release episodes for {sorted(driven)}, where the test plays {sorted(names)}")
        evidence = self._evidence(played.round, [driven[name] for name in names]) if tested else None
        outcome = evidence["outcome"] if evidence else None
        if outcome == "RELEASE":
            self._anchors.append({"run_id": None, "round": played.round, "model_sha256": candidate})
        release: Row = self._anchors[-1] if self._rounds else {"round": None, "model_sha256": None}
        summary = {
            "release_outcome": outcome,
            "release_round": release["round"],
            "release_sha256": release["model_sha256"],
        }
        source = "the stored episodes give"
        _ = (
            played.expect("release", {"release": record.release}, {"release": evidence}, source)
            and played.expect("release", record.summary, summary, source)
            and played.expect("release", record.models, names, "the test should drive")
        )
        if outcome != "ROLLBACK":
            return candidate
        if self._plan.arm.merge == "none" and release["round"] is None:  # every client goes back to the one start
            return hashlib.sha256(learner_list([release["model_sha256"]] * len(self._plan.clients.names))).hexdigest()
        return str(release["model_sha256"])

    def _evidence(self, round_: int, driven: list[Episodes]) -> Row:
        candidate, *releases = driven
        scenarios = len(self._plan.accept.names)
        most = max(self._settings["max_episodes"] // scenarios, 1)
        for own in driven:
            each = min(len(own.keys), len(candidate.keys)) // scenarios
            if not 0 < each <= most or own.keys != self._keys(round_, each):
                raise ShapeError("the release test did not drive its own fresh episodes, as many of each scenario")
        comparisons = [
            anchor | comparison(candidate, release, self._settings, self._level)
            for anchor, release in zip(self._anchors, releases, strict=True)
        ]
        outcome = outcome_of(comparisons)
        if outcome == "UNDECIDED" and len(candidate.keys) < most * scenarios:
            raise ShapeError("the release test stopped before it had an outcome, or had reached its cap")
        return {"outcome": outcome, "error_level": self._level, "comparisons": comparisons}

    def _keys(self, round_: int, each: int) -> list[tuple[str, int]]:
        names = self._plan.accept.names
        seeds = [accept_seeds(self._plan, round_, slot, _FIRST_EPISODE, each) for slot in range(len(names))]
        return [(name, own[turn]) for turn in range(each) for name, own in zip(names, seeds, strict=True)]
