"""What the sections share: names, columns, cells that hold an estimate, and stock sentences."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from fleetgate.report.blocks import Column, Kind, Paragraph, Table
from fleetgate.report.wording import counted, listed, plain
from fleetgate.stats.diagnostics.summaries import mean_and_sd
from fleetgate.stats.estimates import Json, estimates
from fleetgate.stats.plan import AnalysisPlan
from fleetgate.stats.seed_table import METRIC_NAMES, Metric
from fleetgate.study.evidence import Evidence
from fleetgate.study.plan.settings import OOD_LEVELS
from fleetgate.study.plan.suites import CROSS_CHECK, OF_RELEASES, OWN_SCENARIOS

ARM, SUITE, SEEDS = Column("Arm", "text"), Column("Suite", "text"), Column("Seeds", "int")
Estimate = tuple[float | None, float | None, float | None, float | None]  # mean, sd, low, high
CORE_RATES: tuple[Metric, ...] = ("sr", "cr", "c_ind")  # which every task has
_SUITES = {
    "id": "ID",
    OWN_SCENARIOS: "ID, own scenario",
    "h3": "h3",
    CROSS_CHECK: "Cross-check",
    OF_RELEASES: "Validation, by the release",
}
_SUITE_ORDER = ("id", OWN_SCENARIOS, *OOD_LEVELS)
SEED, RUN_COUNT = Column("Seed", "text"), Column("Runs", "int")
CLAIM, PART, CONTRAST = Column("Claim", "text"), Column("Part", "text"), Column("Contrast", "text")
EPISODES, ROUND = Column("Episodes", "int"), Column("Round", "int")
SCENARIO, DIFFICULTY = Column("Scenario", "text"), Column("D")
# The last bits of exp and of a matrix product differ between machines, and a table must not.
_DECIMALS = 7


def capitalised(text: str) -> str:
    return text[:1].upper() + text[1:]


def suite_name(suite: str) -> str:
    return _SUITES.get(suite, suite.capitalize())


def in_suite_order(suites: Sequence[str]) -> list[str]:
    return sorted(set(suites), key=lambda suite: ((*_SUITE_ORDER, suite).index(suite), suite))


def legend_names(seeds: Mapping[str, int]) -> dict[str, str]:
    """An arm with fewer seeds than the others says so."""
    return {arm: f"{arm} ({counted(n, 'seed')})" if n < max(seeds.values()) else arm for arm, n in seeds.items()}


def rate_names(evidence: Evidence) -> dict[Metric, str]:
    """The rates that the study's task has."""
    if any(evidence.design.config(arm).build_task().has_violations for arm in evidence.design.arms):
        return dict(METRIC_NAMES)
    return {metric: METRIC_NAMES[metric] for metric in CORE_RATES}


def rate_words(evidence: Evidence) -> str:
    words = "SR is the share of episodes that reach the goal, CR of those that end in a collision, and C_ind of those "
    words += "with any unsafe event."
    if "v" in rate_names(evidence):
        words += " OR is leaving the road, V_prox a proximity event with neither, V = OR + V_prox and C_ind = CR + V."
    return f"{words} A seed's rate gives each scenario the same weight."


def columns_of(kind: Kind, *titles: str) -> list[Column]:
    return [Column(title, kind) for title in titles]


def ends(result: Mapping[str, Any]) -> tuple[Any, Any]:
    low, high = result["interval"] or (None, None)
    return low, high


def effect(result: Json) -> tuple[float, float | None, float | None]:
    return result["mean"], *ends(result)


def over_seeds(series: Sequence[Sequence[float | None]], plan: AnalysisPlan) -> list[Estimate]:
    """Of each series of per-seed values. A seed that has no value is left out of that series."""
    known = [[value for value in values if value is not None] for values in series]
    found: dict[int, Estimate] = {}
    for size in {len(values) for values in known} - {0}:
        places = [place for place, values in enumerate(known) if len(values) == size]
        results = estimates(np.array([known[place] for place in places], float), plan.effect_confidence, plan)
        found |= {place: (r["mean"], r["sd"], *ends(r)) for place, r in zip(places, results, strict=True)}
    return [found.get(place, (None, None, None, None)) for place in range(len(known))]


def interval_words(plan: AnalysisPlan) -> str:
    return f"{plan.effect_confidence * 100:g}% percentile interval from {plan.resamples:,} resamples of whole seeds"


def _rounded(value: Any) -> Any:
    value = plain(value)
    if isinstance(value, list):
        return [_rounded(part) for part in value]
    return round(value, _DECIMALS) + 0.0 if isinstance(value, float) else value


def rounded_table(
    name: str, title: str, columns: Sequence[Column], rows: Iterable[Sequence[Any]], **options: Any
) -> Table:
    return Table(name, title, columns, [_rounded(list(row)) for row in rows], **options)


def spread(values: ArrayLike) -> tuple[float, float]:
    """A cell of a `spread` column."""
    centre, sd, _ = mean_and_sd(values)
    return float(centre), float(sd)


def omitted(what: str, why: str) -> Paragraph:
    return Paragraph(f"{what}: {why}.", "note", "Left out.")


def without(arms: Iterable[str], why: str) -> list[Paragraph]:
    """Says which arms a figure lacks, if any."""
    names = listed(list(arms))
    return [omitted(names, why)] if names else []
