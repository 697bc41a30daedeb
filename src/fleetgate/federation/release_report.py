"""A run's releases and the evidence for them, as plain data."""

import math
from collections.abc import Sequence
from dataclasses import asdict

from fleetgate.aggregate.acceptance import Candidate
from fleetgate.aggregate.bounds import wilson_bound
from fleetgate.aggregate.release import least_episodes, most_of_each, tested_rounds
from fleetgate.aggregate.release.comparison import IDLE_BELOW, RATES
from fleetgate.federation.config import RunConfig
from fleetgate.federation.config_file import stored_config
from fleetgate.federation.personal_report import personal_report
from fleetgate.sim.episode import count
from fleetgate.store.contents import episode_results, round_record
from fleetgate.store.interface import RunStore
from fleetgate.store.records import Row
from fleetgate.store.releases import releases

_ONE_SIDE_OF_95 = 0.975


def reach(config: RunConfig) -> Row | None:
    """None if the cap on a test's episodes leaves room for an ordinary release."""
    if not config.release.enabled:
        return None
    scenarios = len(config.build_task().suites()["accept"].scenarios)
    cap = most_of_each(scenarios, config.release) * scenarios
    at_best, if_tied = least_episodes(config.rounds, config.release)
    return {"episodes": cap, "possible": cap >= at_best, "needed": if_tied} if cap < if_tied else None


def _bound(config: RunConfig) -> Row | None:
    settings = config.release
    engine = config.build_task(config.acceptance_engine).engine
    return (
        {"confidence": settings.confidence, "margins": settings.margins, "engine": engine} if settings.enabled else None
    )


def _tests(store: RunStore, summaries: Sequence[Row]) -> list[Row]:
    records = (round_record(store, row["round"]) for row in summaries if row.get("release_outcome"))
    tests = ({"round": record.round, **(record.release or {})} for record in records)
    return [{name: value for name, value in test.items() if name != "personal"} for test in tests]


def _against_start(test: Row, start_sha256: str) -> Row:
    """The start stops driving once its margins hold, so the release may have many more episodes."""
    start = next(each for each in test["comparisons"] if each["model_sha256"] == start_sha256)
    longest = max(test["comparisons"], key=lambda each: each["episodes"])
    rates = {x: {"start": start["changes"][x]["release"], "release": longest["changes"][x]["candidate"]} for x in RATES}
    return {"episodes": longest["episodes"], "start_episodes": start["episodes"], **rates}


def current_release(store: RunStore, summaries: Sequence[Row], config: RunConfig) -> Row:
    """What `show --json` has as `release`. It reads at most two rounds."""
    release = releases(store, summaries)[-1]
    tested = [row for row in summaries if row.get("release_outcome")]
    own = next(iter(_tests(store, [row for row in tested if row["round"] == release.round])), None)
    if own and own["outcome"] == "ROLLBACK":  # so that round's working model is not the one that was tested
        own = None
    against = _against_start(own, store.header.initial_model_sha256) if own else None
    return asdict(release) | {
        "bound": _bound(config),
        "against_start": against,
        "binds_in_sr_alone": bool(against and against["sr"]["release"] < IDLE_BELOW),
        "latest_test": next(iter(_tests(store, tested[-1:])), None),
        "next_test": next((t for t in tested_rounds(config.rounds, config.release) if t >= len(summaries)), None),
        "out_of_reach": reach(config),
    }


def release_history(store: RunStore) -> Row:
    """What `releases --json` prints."""
    config, summaries = stored_config(store.header), store.summaries()
    return {
        "run_id": store.header.run_id,
        "parent": store.header.config.get("parent"),
        "generic_cost": config.generic_cost,
        "release": current_release(store, summaries, config),
        "releases": [asdict(each) for each in releases(store, summaries)],
        "tests": _tests(store, summaries),
        "personal": personal_report(store, config),
    }


def _change(first: float, n_first: int, last: float, n_last: int) -> Row:
    """With Newcombe's interval for the difference of two rates."""
    (low_0, high_0), (low_1, high_1) = (
        [float(wilson_bound(round(rate * n), n, _ONE_SIDE_OF_95, side)) for side in (-1, 1)]
        for rate, n in ((first, n_first), (last, n_last))
    )
    below, above = math.hypot(last - low_1, high_0 - first), math.hypot(high_1 - last, first - low_0)
    return {"first": first, "last": last, "interval_95": [last - first - below, last - first + above]}


def first_and_last(store: RunStore, summaries: Sequence[Row], config: RunConfig) -> Row | None:
    """For a run without the release test: the starting model beside the latest that the server has driven."""
    if config.release.enabled or not summaries:
        return None
    if summaries[-1]["label"]:
        suite, round_, n = "accept", summaries[-1]["round"], config.acceptance.n_eval
        first, last = {name: summaries[0][f"{Candidate.PREVIOUS}_{name}"] for name in RATES}, summaries[-1]
    elif refit := max(row["round"] for row in summaries if row["refit"]):
        grids = [episode_results(store, round_record(store, t), "fit")[0] for t in (0, refit)]
        suite, round_, n = "fit", refit - 1, len(grids[0])
        first, last = (count(grid).rates() for grid in grids)
    else:
        return None
    return {"suite": suite, "round": round_, "episodes": n} | {x: _change(first[x], n, last[x], n) for x in RATES}
