"""The demos, and how well a fit recovers the known coupling of a made-up system."""

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import as_completed
from itertools import product
from typing import Any, NamedTuple

import numpy as np
from scipy.sparse.csgraph import connected_components
from sklearn.metrics import roc_auc_score

from fleetgate.core.errors import InputError
from fleetgate.core.pool import WorkerPool
from fleetgate.coupling import attention, synthetic
from fleetgate.coupling.config import MODELS, CouplingConfig, changed_keys
from fleetgate.coupling.estimators import FITTED, KINDS, OF_DEMOS
from fleetgate.coupling.fitting import Fit, fit
from fleetgate.coupling.influence import correlation
from fleetgate.coupling.problem import Flags, Observed, Problem, Timeline
from fleetgate.coupling.synthetic import SYSTEMS, Design, System
from fleetgate.stats.estimates import intervals_of
from fleetgate.store.records import Row

PLATOON_ROWS = 5000
SWEEPS: dict[str, tuple[Any, ...]] = {"observations": (2, 32), "latents": (2, 4), "clients": (2, 6)}
NOISES = (0.1, 0.3, 1.0)


class Case(NamedTuple):
    name: str
    design: Design
    config: CouplingConfig


def cases(config: CouplingConfig, sweeps: bool) -> Iterator[Case]:
    yield Case("coupled", Design(), config)
    yield Case("uncoupled", Design(coupled=False), config)
    yield Case("anchor = 0", Design(), config.model_copy(update={"anchor": 0.0}))
    if sweeps:
        for name, sizes in SWEEPS.items():
            yield from (Case(f"{name} = {size}", Design(**{name: size}), config) for size in sizes)
        yield from (Case(f"noise = {sd:g}", Design(), config.model_copy(update={"noise": sd})) for sd in NOISES)


def own_block_cases(config: CouplingConfig) -> Iterator[Case]:
    """Filters that know only their own part of the truth, beside fitted ones. The first case is the paper's."""
    names = {meaning: name for name, meaning in OF_DEMOS.items()}
    for system, kind, anchor in product(SYSTEMS, KINDS, dict.fromkeys([0.0, config.anchor])):
        own = config.model_copy(update={"estimator": names.get((kind, system), FITTED), "anchor": anchor})
        yield Case(f"{system}, {kind}, anchor = {anchor:g}", SYSTEMS[system], own)


def pose(case: Case, seed: int) -> tuple[System, Problem]:
    """An estimator that is fitted, as for any table, is told only the size of the state."""
    system, config = synthetic.system(case.design, seed), case.config
    config = config.model_copy(update={"seed": seed, "latents": case.design.latents})
    timeline = Timeline.of(np.arange(case.design.steps) > 0, config.train_share)
    return system, Problem(config, timeline, system.observed)


def trial(case: Case, seed: int) -> Row:
    """Fit one synthetic system, and measure the result against the truth."""
    system, problem = pose(case, seed)
    done, names = fit(problem), problem.names
    result, cross = done.result, ~np.eye(len(names), dtype=np.bool_)
    influence = np.array([list(own.values()) for own in result["influence"].values()])
    found = np.zeros_like(cross)
    for link in result["links"]:
        found[names.index(link["target"]), names.index(link["source"])] = True
    errors = {model: float(np.mean([own[model] for own in result["errors"].values()])) for model in MODELS}
    return (
        {"case": case.name, "seed": seed}
        | {"auc": float(roc_auc_score(system.links[cross], influence[cross])) if system.links.any() else None}
        | _correlations(system, problem, done)
        | {"largest_absent": float(influence[cross & ~system.links].max())}
        | {"missed_links": int((system.links & ~found).sum()), "false_links": int((found & ~system.links).sum())}
        | _in_loops(system.links, found)
        | errors
        | {f"{model}_change": errors[model] - errors["fixed"] for model in ("augmented", "server")}
        | {"bytes": sum(own["bytes_sent"] + own["bytes_received"] for own in result["clients"].values())}
    )


def _in_loops(links: Flags, found: Flags) -> Row:
    """The true links whose target influences their source in turn, directly or not, and how many were found."""
    _, group = connected_components(links, connection="strong")
    looped = links & (group[:, None] == group)
    return {"loop_links": int(looped.sum()), "loop_links_found": int((looped & found).sum())}


def _correlations(system: System, problem: Problem, done: Fit) -> Row:
    """Over every row and pair. A fitted state has its own scale and axes, so it is regressed on the true one first."""
    rows, cross = problem.timeline.scored, ~np.eye(len(done.clients), dtype=np.bool_)
    true_alpha, true_jacobians = (part[rows - 1] for part in system.truth())
    centred = system.states - system.states.mean(axis=0)
    to_true = np.array([np.linalg.lstsq(client.states, centred[:, m])[0].T for m, client in enumerate(done.clients)])
    alpha, jacobians = np.zeros_like(true_alpha), np.zeros_like(true_jacobians)
    for m, head in done.server.heads.items():
        fwd = attention.forward(head.weights, head.inputs(rows))
        alpha[:, m, head.sources] = fwd.alpha
        own = attention.jacobians(head.weights, fwd)
        jacobians[:, m, head.sources] = to_true[m] @ own @ np.linalg.pinv(to_true[head.sources])
    return {
        "jacobian_correlation": correlation(jacobians, true_jacobians),
        "cross_correlation": correlation(jacobians[:, cross], true_jacobians[:, cross]),
        "attention_correlation": correlation(alpha, true_alpha),
    }


def summaries(rows: Sequence[Row]) -> list[Row]:
    """For each case and measure: the mean over seeds with its interval, and the range."""
    found = []
    for case in dict.fromkeys(row["case"] for row in rows):
        own = [row for row in rows if row["case"] == case]
        measures = [name for name in own[0] if name not in ("case", "seed")]
        known = [name for name in measures if all(row[name] is not None for row in own)]
        values = np.array([[row[name] for row in own] for name in known], np.float64)
        measured = {
            name: estimate | {"least": each.min().item(), "most": each.max().item()}
            for name, estimate, each in zip(known, intervals_of(values), values, strict=True)
        }
        found.append({"case": case} | dict.fromkeys(measures) | measured)
    return found


def check_fits_a_demo(config: CouplingConfig) -> None:
    if given := [name for name in changed_keys(config) if name in ("table", "clients", "estimator")]:
        raise InputError(f"{given[0]} is for a table of your own, and does not apply to a demo")


def synthetic_problem(case: Case) -> Problem:
    if case.config.latents != "auto":
        raise InputError("latents does not apply to made-up systems, whose fits have the true size")
    return pose(case, case.config.seed)[1]


def over_seeds(tried: Sequence[Case], seeds: range, pool: WorkerPool, on_done: Callable[[int, int], None]) -> Row:
    jobs = [pool.submit(trial, case, seed) for case in tried for seed in seeds]
    for done, job in enumerate(as_completed(jobs), 1):
        job.result()
        on_done(done, len(jobs))
    rows = [job.result() for job in jobs]
    used = {OF_DEMOS.get(case.config.estimator, [FITTED])[0] for case in tried}
    filters = [kind for kind in KINDS if kind in used]
    return {"seeds": list(seeds), "filters": filters, "summaries": summaries(rows), "rows": rows}


def _record(seed: int) -> tuple[list[Observed], Flags]:
    from fleetgate.coupling.platoon import record  # compiled code loads in workers only

    return record(seed, PLATOON_ROWS)


def platoon_problem(config: CouplingConfig, pool: WorkerPool) -> Problem:
    observed, follows = pool.submit(_record, config.seed).result()
    return Problem(config, Timeline.of(follows, config.train_share), observed)
