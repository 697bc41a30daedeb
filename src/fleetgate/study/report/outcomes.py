"""Each arm's outcomes on each suite."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from fleetgate.report.blocks import Block, Column, Paragraph, Section, Table
from fleetgate.report.wording import listed
from fleetgate.sim.driving.task import DrivingTask
from fleetgate.study.evidence import Evidence
from fleetgate.study.plan.configs import scale
from fleetgate.study.plan.settings import OOD_LEVELS
from fleetgate.study.plan.suites import CROSS_CHECK, NEVER_SEALED, OF_RELEASES, OWN_SCENARIOS, VALIDATION_SUITE
from fleetgate.study.report.cells import (
    ARM,
    EPISODES,
    SCENARIO,
    SEEDS,
    SUITE,
    columns_of,
    in_suite_order,
    interval_words,
    rate_names,
    rate_words,
    suite_name,
)
from fleetgate.study.report.measures import TAIL, Outcomes, pooled
from fleetgate.study.report.outcome_figures import against_difficulty, against_shift, tradeoffs

_ENGINES = {"twin": "the twin", "metadrive": "MetaDrive", "builtin": "the task's own simulator"}
_EVENTS = {"sr": "Successes", "cr": "Collisions", "or": "Off-road", "v_prox": "Proximity only", "v": "Violations"}
_EVENTS["c_ind"] = "Unsafe"
_TAILS = {
    "worst_cr": Column("Worst client's CR", "estimate"),
    "worst_c_ind": Column("Worst client's C_ind", "estimate"),
    "sr_p10": Column("10th percentile of SR", "estimate"),
    "cvar": Column(f"CVaR {TAIL:g} of C_sum", "estimate", 2),
    "min_gap": Column("Minimum gap (m)", "estimate", 2),
    "min_ttc": Column("Minimum TTC (s)", "estimate", 2),
}
_DRIVING = {
    "reward": Column("Reward", "estimate", 2),
    "capped_time": Column("Capped time to goal (s)", "estimate", 1),
    "success_time": Column("Time, given success (s)", "estimate", 1),
    "success_path": Column("Path, given success (m)", "estimate", 1),
    "effort_mean": Column("Effort per step", "estimate"),
    "effort_sum": Column("Effort per episode", "estimate", 1),
}
_TAILS_NOTE = (
    "The worst client and the percentile (interpolated) are taken over the suite's scenarios, within each seed. CVaR "
    "is the mean of the worst tenth of a seed's episodes. Gap and TTC are the median of the episodes' minima, among "
    "those that have one."
)
_DRIVING_NOTE = (
    "Reward is the PPO-penalty return. Capped time counts the horizon where the goal is not reached. A seed without a "
    "success is left out of the measures that need one. Effort is |action|²."
)
Groups = Sequence[tuple[str, str]]  # the suite and the arm of each row


class _Tables:
    def __init__(self, evidence: Evidence, outcomes: Outcomes) -> None:
        self._evidence, self._outcomes, self._rates = evidence, outcomes, rate_names(evidence)

    def estimates(self, name: str, title: str, groups: Groups, measures: Mapping[str, Column], note: str) -> Table:
        found = [self._outcomes.estimates(arm, suite) for suite, arm in groups]
        kept = {key: column for key, column in measures.items() if any(row[key][0] is not None for row in found)}
        return self._table(
            name, title, groups, list(kept.values()), [[row[key] for key in kept] for row in found], note
        )

    def rates(self, name: str, title: str, groups: Groups) -> Table:
        columns = {str(metric): Column(heading, "estimate") for metric, heading in self._rates.items()}
        note = f"Mean ± sd over seeds, and the {interval_words(self._evidence.design.analysis)}."
        return self.estimates(name, title, groups, columns, note)

    def counts(self, name: str, title: str, groups: Groups) -> Table:
        totals = [pooled([measured.counts for measured in self._outcomes.of(arm, suite)]) for suite, arm in groups]
        columns = [EPISODES, *(Column(_EVENTS[metric], "int") for metric in self._rates)]
        cells = [[t.episodes, *(round(t.rates()[metric] * t.episodes) for metric in self._rates)] for t in totals]
        return replace(self._table(name, title, groups, columns, cells, "Summed over seeds."), folded=True)

    def all(self, name: str, where: str, suites: Sequence[str], *, folded: bool = True) -> list[Block]:
        """The rates, which are never folded, and three tables of details."""
        groups = [(suite, arm) for suite in suites for arm in self._outcomes.arms(suite)]
        details = [
            self.counts(f"{name}-counts", f"Raw counts {where}", groups),
            self.estimates(f"{name}-tails", f"Worst cases {where}", groups, _TAILS, _TAILS_NOTE),
            self.estimates(f"{name}-driving", f"Driving {where}", groups, _DRIVING, _DRIVING_NOTE),
        ]
        return [self.rates(f"{name}-rates", f"Rates {where}", groups), *(replace(t, folded=folded) for t in details)]

    def _table(
        self, name: str, title: str, groups: Groups, columns: list[Column], cells: list[list[Any]], note: str
    ) -> Table:
        rows = [
            [suite_name(suite), arm, len(self._outcomes.of(arm, suite)), *values]
            for (suite, arm), values in zip(groups, cells, strict=True)
        ]
        if len({suite for suite, _ in groups}) > 1:
            return Table(name, title, [SUITE, ARM, SEEDS, *columns], rows, note, keys=1)
        return Table(name, title, [ARM, SEEDS, *columns], [row[1:] for row in rows], note)

    def by_scenario(self, name: str, title: str, suites: Sequence[str], *, shown: bool) -> Table:
        rows = []
        for suite in suites:
            arms = {arm: self._outcomes.of(arm, suite) for arm in self._outcomes.arms(suite)}
            for scenario in dict.fromkeys(scenario for seeds in arms.values() for scenario in seeds[0].scenarios):
                for arm, seeds in arms.items():
                    if scenario in seeds[0].scenarios:
                        total = pooled([measured.scenarios[scenario] for measured in seeds])
                        rates = (total.rates()[metric] for metric in self._rates)
                        rows.append((suite_name(suite), scenario, arm, total.episodes, *rates))
        columns = [SUITE, SCENARIO, ARM, EPISODES]
        columns += columns_of("number", *self._rates.values())
        return Table(name, title, columns, rows, "Pooled over seeds.", folded=True, shown=shown, keys=2)

    def by_seed(self) -> Table:
        measures = _TAILS | _DRIVING
        columns = [ARM, SUITE, Column("Seed", "any"), *(column._replace(kind="number") for column in measures.values())]
        rows = [
            (m.evaluation.arm, suite_name(m.evaluation.suite), m.evaluation.seed, *(m.values[key] for key in measures))
            for m in self._outcomes.all
        ]
        note = "Each seed's rates are in per-seed.csv, beside this page."
        return Table("outcomes-by-seed", "Each seed's other measures", columns, rows, note, shown=False, keys=2)


def _about(evidence: Evidence, outcomes: Outcomes) -> list[Block]:
    on_id = dict.fromkeys(m.evaluation.engine for m in outcomes.all if m.evaluation.suite == "id")
    engines = listed([_ENGINES.get(engine, engine) for engine in on_id])
    blocks: list[Block] = [Paragraph(f"The final models drove the sealed tests on {engines}. {rate_words(evidence)}")]
    scales: dict[str, list[str]] = {}
    for arm in outcomes.arms("id"):
        scales.setdefault(scale(evidence.design.config(arm)), []).append(arm)
    if len(scales) > 1:
        groups = "; ".join(f"{listed(arms)} at {size}" for size, arms in scales.items())
        blocks.append(Paragraph(f"Compare rows only within a scale: {groups}.", "note"))
    if late := list(dict.fromkeys(slot.arm for slot in evidence.design.tested if slot.late)):
        blocks.append(Paragraph(f"{listed(late)} joined after results had been seen.", "warning", "Post hoc:"))
    for arm in outcomes.arms("id"):
        config = evidence.design.config(arm)
        if config.find_arm().merge.per_client:
            words = f"{arm} has no common model: its {config.client_count} learners take turns, episode by episode."
            if outcomes.of(arm, OWN_SCENARIOS):
                words += f" Under “{suite_name(OWN_SCENARIOS)}” each drives only the scenario that it trained on."
            blocks.append(Paragraph(words, "note"))
    return blocks


def _trained_on(evidence: Evidence, outcomes: Outcomes, suites: Sequence[str]) -> list[Block]:
    notes: list[Block] = []
    for arm in outcomes.arms("id"):
        if isinstance(task := evidence.design.config(arm).build_task(), DrivingTask):
            names = (scenario.name for suite in suites for scenario in task.suites()[suite].scenarios)
            if inside := [name for name in names if task.trains_on(task.scenario(name))]:
                notes.append(
                    Paragraph(f"{arm} drew its dynamics, so {listed(inside)} are in distribution for it.", "note")
                )
    return notes


def outcome_tables(evidence: Evidence, outcomes: Outcomes) -> Section:
    tables = _Tables(evidence, outcomes)
    sealed = [suite for suite in in_suite_order(outcomes.suites) if suite not in (*NEVER_SEALED, CROSS_CHECK)]
    ood, in_distribution = [s for s in sealed if s in OOD_LEVELS], [s for s in sealed if s in ("id", OWN_SCENARIOS)]
    blocks = _about(evidence, outcomes)
    id_blocks = tables.all("outcomes-id", "on the ID test", in_distribution, folded=False)
    id_blocks += [*tradeoffs(evidence, outcomes), *against_difficulty(evidence, outcomes)]
    blocks.append(Section("outcomes-id", "In distribution", id_blocks))
    if ood:
        ood_blocks = [*against_shift(evidence, outcomes), *tables.all("outcomes-ood", "out of distribution", ood)]
        ood_blocks[:0] = _trained_on(evidence, outcomes, ood)
        blocks.append(Section("outcomes-ood", "Out of distribution", ood_blocks))
    if others := [suite for suite in sealed if suite not in (*ood, *in_distribution)]:
        other_blocks = tables.all("outcomes-other", f"on {listed([suite_name(s).lower() for s in others])}", others)
        if probes := [suite for suite in others if suite != "h3"]:
            other_blocks.append(tables.by_scenario("outcomes-probes", "Rates on each probe", probes, shown=True))
        blocks.append(Section("outcomes-other", "Other sealed suites", other_blocks))
    raw = [tables.by_scenario("outcomes-by-scenario", "Rates on each scenario", sealed, shown=False), tables.by_seed()]
    blocks.append(Section("outcomes-raw", "By scenario and by seed", raw))
    return Section("outcomes", "Outcomes", blocks, "descriptive")


def validation(evidence: Evidence, outcomes: Outcomes) -> list[Section]:
    tables = _Tables(evidence, outcomes)
    late = {slot.arm for slot in evidence.design.slots if slot.exploratory}
    sections = []
    if groups := [(VALIDATION_SUITE, arm) for arm in outcomes.arms(VALIDATION_SUITE) if arm not in late]:
        words = "The validation suite was never sealed, and may have guided choices. It supports no claim."
        blocks: list[Block] = [Paragraph(words), tables.rates("validation-rates", "Rates on validation", groups)]
        blocks.append(tables.counts("validation-counts", "Raw counts on validation", groups))
        sections.append(Section("validation", "Validation", blocks, "descriptive"))
    if groups := [(suite, arm) for suite in NEVER_SEALED for arm in outcomes.arms(OF_RELEASES)]:
        words = "Every other result is of each run's last working model. Here its release drove the same episodes."
        blocks = [Paragraph(words), tables.rates("release-rates", "Working models and releases on validation", groups)]
        sections.append(Section("releases", "Releases", blocks, "descriptive"))
    if groups := [(VALIDATION_SUITE, arm) for arm in outcomes.arms(VALIDATION_SUITE) if arm in late]:
        words = "These arms got runs after the unsealing. Such runs have validation results only, and test nothing."
        rates = tables.rates("exploratory-rates", "Exploratory arms on validation", groups)
        counts = tables.counts("exploratory-counts", "Raw counts of the exploratory arms", groups)
        blocks = [Paragraph(words, "warning"), rates, counts]
        sections.append(Section("exploratory", "Arms added later", blocks, "exploratory", "warning"))
    return sections
