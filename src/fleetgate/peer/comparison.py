"""Comparing ways to pick links and to mix models, on paired seeds: the runs, their means and their differences."""

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from concurrent.futures import as_completed
from contextlib import suppress
from pathlib import Path
from statistics import fmean
from typing import NamedTuple, get_args

import numpy as np

from fleetgate.core.arrays import Vector
from fleetgate.core.environment import environment
from fleetgate.core.errors import FleetgateError, InputError, unknown
from fleetgate.core.files import read_bytes, write_atomic
from fleetgate.core.pool import WorkerPool
from fleetgate.core.settings import merged
from fleetgate.core.worker import report_life
from fleetgate.peer import presets
from fleetgate.peer.config import Links, PeerConfig, resolved
from fleetgate.peer.inprocess import unstored
from fleetgate.peer.records import ENERGIES
from fleetgate.peer.runs import run_id
from fleetgate.peer.tables import totals
from fleetgate.peer.task import Tested, build_task
from fleetgate.stats.corrections import adjust
from fleetgate.stats.estimates import intervals_of
from fleetgate.stats.sign_flip import sign_flip_p
from fleetgate.store.records import Row, decode, encode_checked

LINKS: tuple[str, ...] = get_args(Links)
AGGREGATIONS = {"average": ("average", "high"), "dcmu": ("dcmu", "high"), "dcmu-low": ("dcmu", "low")}
# By round. Unlike a row's performance, these are what UTC sees.
CURVES = {"seen": "performance", "worst_seen": "worst_performance", "energy_so_far": "energy_so_far"}


class Arm(NamedTuple):
    links: str
    aggregation: str

    def __str__(self) -> str:
        return f"{self.links} + {self.aggregation}"


class Trial(NamedTuple):
    config: PeerConfig
    arms: list[Arm]  # without links there is nothing to mix, so one run serves all three


METHOD = Arm("utc", "dcmu")
_ENERGY = ("energy", "energy_links")
Values = dict[str, Vector]  # by measure, with an entry for each seed
# As reported for Hat-DFed, on other data and against other baselines. Quoted second-hand.
PAPER = {"source": "arXiv 2508.08278", "performance": 0.019, "energy": -0.367}


def planned(config: PeerConfig, seeds: int, mixings: Collection[str] = AGGREGATIONS) -> dict[str, Trial]:
    """By run id. The seeds count up from the config's. The method's own mixing is always played."""
    if wrong := [name for name in mixings if name not in AGGREGATIONS]:
        raise unknown("mixing", wrong[0], AGGREGATIONS)
    played = [name for name in AGGREGATIONS if name in (*mixings, METHOD.aggregation)]
    if (config.links, config.aggregation, config.dcmu.importance) != ("utc", "dcmu", "high"):
        raise InputError(
            "a comparison sets links, aggregation and dcmu.importance itself; leave them at their defaults"
        )
    trials: dict[str, Trial] = {}
    for seed in range(config.seed, config.seed + seeds):
        for arm in (Arm(links, aggregation) for links in LINKS for aggregation in played):
            aggregation, importance = AGGREGATIONS["average" if arm.links == "none" else arm.aggregation]
            keys = {"seed": seed, "links": arm.links, "aggregation": aggregation, "dcmu": {"importance": importance}}
            if arm.links == "none":
                keys |= {"connectivity": {"guard": False}} | (presets.ALONE if config.task == "driving" else {})
            own = resolved(merged(config.as_dict(), keys))
            trials.setdefault(run_id(own), Trial(own, [])).arms.append(arm)
    return trials


def compare(
    config: PeerConfig, trials: Mapping[str, Trial], folder: Path, pool: WorkerPool, on_done: Callable[[int, int], None]
) -> Row:
    """Play the trials that `folder` lacks, and compare the arms."""
    results = {}
    for id_, result in _results(trials, folder, pool):
        results[id_] = result
        on_done(len(results), len(trials))
    baselines = [pool.submit(_baseline, trial.config) for trial in trials.values() if METHOD in trial.arms]
    return _compared(config, trials, results, [job.result() for job in baselines])


def _play(config: PeerConfig) -> Row:
    rounds = []
    for entry in unstored(config):
        rounds.append(entry.summary)
        report_life()
    curves = {name: [row[column] for row in rounds] for name, column in CURVES.items()}
    return totals(rounds) | {"curves": curves, "heterogeneity": build_task(config).manifest()["heterogeneity"]}


def _baseline(config: PeerConfig) -> Tested:
    return build_task(config).baseline()


def _results(trials: Mapping[str, Trial], folder: Path, pool: WorkerPool) -> Iterator[tuple[str, Row]]:
    """As they finish. Each is kept in `folder`, and used again under the same CPU and versions."""
    machine, jobs = {name: value for name, value in environment().items() if name in ("cpu", "versions")}, {}
    for id_, trial in trials.items():
        with suppress(FleetgateError, KeyError):
            kept = decode(read_bytes(folder / f"{id_}.json", "result", 2**24), id_)
            if kept["machine"] == machine:
                yield id_, kept["result"]
                continue
        jobs[pool.submit(_play, trial.config)] = id_
    for job in as_completed(jobs):
        write_atomic(
            folder / f"{jobs[job]}.json", encode_checked({"machine": machine, "result": job.result()}), durable=False
        )
        yield jobs[job], job.result()


def _compared(
    config: PeerConfig, trials: Mapping[str, Trial], results: Mapping[str, Row], baselines: Sequence[Tested]
) -> Row:
    """`baselines` has one for each seed."""
    rows = [_row(arm, trial.config.seed, id_, results[id_]) for id_, trial in trials.items() for arm in trial.arms]
    by_arm: dict[Arm, list[Row]] = {}
    for row in rows:
        by_arm.setdefault(Arm(row["links"], row["aggregation"]), []).append(row)
    measures = ("performance", "worst_performance", *_ENERGY, *(["c_ind"] if config.task == "driving" else []))
    values = {arm: {name: np.array([row[name] for row in own]) for name in measures} for arm, own in by_arm.items()}
    splits = [{"seed": row["seed"]} | results[row["run_id"]]["heterogeneity"] for row in by_arm[METHOD]]
    varied = ("links", "aggregation", "operation")
    return {
        "format_version": 1,
        "config": {name: value for name, value in config.as_dict().items() if name not in varied},
        "budget": config.budget,
        "seeds": [row["seed"] for row in by_arm[METHOD]],
        "heterogeneity": splits,
        "paper": PAPER,
        "initial": _initial(baselines, values[METHOD]),
        "rows": rows,
        "summaries": [_summary(arm, values[arm], own, results) for arm, own in by_arm.items()],
        "contrasts": _contrasts(values),
    }


def _intervals(values: Values) -> Row:
    return dict(zip(values, intervals_of(np.array(list(values.values()))), strict=True))


def _initial(baselines: Sequence[Tested], ours: Values) -> Row:
    performance, c_ind = (np.array(by_seed) for by_seed in zip(*baselines, strict=True))
    values = {"performance": performance, "gain": ours["performance"] - performance}
    if "c_ind" in ours:
        values |= {"c_ind": c_ind, "c_ind_change": ours["c_ind"] - c_ind}
    return {"by_seed": performance.tolist()} | _intervals(values)


def _row(arm: Arm, seed: int, run_id: str, result: Row) -> Row:
    """Its performance is on the held-out cases, which no decision read."""
    held_out = {"performance": result["test"], "worst_performance": result["worst_test"]}
    held_out |= {} if result["test_c_ind"] is None else {"c_ind": result["test_c_ind"]}
    kept = {name: result[name] for name in ("energy", *ENERGIES, "links_mixed", "connected_share", "flags")}
    return arm._asdict() | {"seed": seed} | held_out | kept | {"run_id": run_id, "model_sha256": result["model_sha256"]}


def _summary(arm: Arm, values: Values, rows: Sequence[Row], results: Mapping[str, Row]) -> Row:
    shares = [row["connected_share"] for row in rows]
    curves = {
        name: np.mean([results[row["run_id"]]["curves"][name] for row in rows], axis=0).tolist() for name in CURVES
    }
    connected = {"connected_share": None if None in shares else fmean(shares)}
    return arm._asdict() | _intervals(values) | connected | {"curves": curves}


def _contrasts(values: Mapping[Arm, Values]) -> list[Row]:
    """The method less each other arm. The arms without links are one, and the first stands for them."""
    ours, alone = values[METHOD], next(arm for arm in values if arm.links == "none")
    others = [arm for arm in values if arm != METHOD and (arm.links != "none" or arm == alone)]
    p = sign_flip_p([ours["performance"] - values[arm]["performance"] for arm in others], two_sided=True)
    contrasts = []
    for arm, own_p, corrected in zip(others, p.tolist(), adjust(p, "holm").tolist(), strict=True):
        theirs = values[arm]
        contrast = arm._asdict() | _intervals({name: ours[name] - theirs[name] for name in ours if name not in _ENERGY})
        for name in _ENERGY:
            relative = intervals_of(ours[name][None] / theirs[name] - 1)[0] if theirs[name].all() else None
            contrast[f"{name}_change"] = relative
        contrasts.append(contrast | {"p": own_p, "p_holm": corrected})
    return contrasts
