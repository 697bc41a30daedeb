"""The server's labels: by round, and as they would have been with fewer accept episodes."""

from collections import Counter
from collections.abc import Iterator
from typing import get_args

import numpy as np
from matplotlib.axes import Axes

from fleetgate.aggregate.acceptance import Candidate, Label, Rollouts
from fleetgate.aggregate.acceptance.pass_test import CONDITIONS
from fleetgate.core.arrays import Vector
from fleetgate.report.blocks import Block, Column
from fleetgate.report.plotting import COLOURS, INK
from fleetgate.report.wording import counted
from fleetgate.stats.diagnostics.relabelling import MAX_SUBSETS, relabel, sizes, subsets
from fleetgate.stats.diagnostics.summaries import mean
from fleetgate.study.report.cells import ARM, ROUND, RUN_COUNT, SEED, omitted, rounded_table, without
from fleetgate.study.report.diagnostics.charts import Series, by_arm, whole_rounds
from fleetgate.study.report.runs import ByArm, FinalRun, Runs

_LABELS: tuple[Label, ...] = get_args(Label)
_MARKS = (*_LABELS, "FT_ROLLBACK")
_LOOKS = dict(zip(_LABELS, ((COLOURS[0], "o"), (COLOURS[4], "s"), (COLOURS[1], "v")), strict=True))
# A round's episodes take over a megabyte at n_eval 768.
_ROUNDS_READ, _LEAST_OF_AN_ARM = 300, 20
_NONE = "no round has a label that its tests decided"


def _deciding(runs: Runs) -> tuple[ByArm, list[Block]]:
    """The arms whose labels mean something, and what to say of the others."""
    return runs.played(lambda run: run.arm.tests_decide), [
        *without(runs.where(lambda run: not run.arm.server_ops), "there are no labels without ServerOps"),
        *without(
            runs.where(lambda run: run.arm.server_ops and not run.arm.tests_decide),
            "every candidate is published, whatever its test",
        ),
    ]


def _marked(run: FinalRun, mark: str) -> Vector:
    return np.array([mark in (row.summary["label"], *row.summary["flags"]) for row in run.records], float)


def _failed(run: FinalRun, condition: str) -> float:
    tested = zip(run.column("agg_failed"), run.column("avg_failed"), strict=True)
    return float(np.mean([condition in (avg if agg is None else agg) for agg, avg in tested]))


def labels(runs: Runs) -> list[Block]:
    arms, others = _deciding(runs)
    if not arms:
        return [omitted("Labels", _NONE), *others]
    shares, rows, by_round = {}, [], []
    for arm, own in arms.items():
        series = Series(range(own[0].config.rounds), {mark: [_marked(run, mark) for run in own] for mark in _MARKS})
        counts = series.summary(_MARKS[0])[2]
        shares[arm] = np.array([series.summary(mark)[0] for mark in _MARKS])[:, counts > 0]
        by_round += [(arm, t, int(counts[t]), *each) for t, each in enumerate(shares[arm].T)]
        overall = [mean([each.mean() for each in series.values[mark]]) for mark in _MARKS]
        rows.append((arm, len(own), *overall, *(mean([_failed(run, test) for run in own]) for test in CONDITIONS)))

    def draw(axes: Axes, arm: str) -> None:
        edges, below = np.arange(shares[arm].shape[1] + 1) - 0.5, np.zeros(shares[arm].shape[1])
        for label, share in zip(_LABELS, shares[arm], strict=False):
            axes.stairs(below + share, edges, baseline=below, fill=True, color=_LOOKS[label][0], alpha=0.8, label=label)
            below = below + share
        axes.stairs(shares[arm][-1], edges, baseline=None, color=INK, linewidth=0.8, label=_MARKS[-1])
        axes.set_ylim(-0.02, 1.02)
        axes.grid(visible=False)
        whole_rounds(axes)

    caption = (
        "The share of an arm's seeds with each label, from the records. The line is the share whose fine-tuning was "
        "rolled back. A FedAvg arm has no FALLBACK: its average is its own candidate."
    )
    note = (
        "Shares of all rounds, as means over seeds; the ACCEPT share that conditions a verdict leaves the first rounds "
        "out. The last three columns are how often the arm's own candidate failed each condition of PASS."
    )
    columns = [*map(Column, _MARKS), *(Column(f"Failed {test.replace('_', ' ')}") for test in CONDITIONS)]
    round_columns = [ARM, ROUND, RUN_COUNT, *map(Column, _MARKS)]
    return [
        by_arm("labels-by-round", "Labels by round", caption, list(arms), draw, ("Round", "Share of seeds")),
        rounded_table("label-shares", "Labels, and why candidates failed", [ARM, RUN_COUNT, *columns], rows, note=note),
        rounded_table("labels-by-round", "Labels by round", round_columns, by_round, shown=False),
        *others,
    ]


def _picks(runs: list[FinalRun], count: int) -> list[tuple[FinalRun, int]]:
    """Rounds from first to last, of the runs in turn."""
    turns = ((turn, runs[turn % len(runs)]) for turn in range(count))
    return list(dict.fromkeys((run, (2 * turn + 1) * len(run.records) // (2 * count)) for turn, run in turns))


def _relabelled(run: FinalRun, round_: int) -> Iterator[tuple[int, list[Label]]]:
    """For each n_eval, from the least to the run's own, the label on each subset."""
    episodes, summary = (
        run.episodes(round_, Candidate.PREVIOUS, Candidate.AVERAGE, Candidate.AGGREGATE),
        run.records[round_].summary,
    )
    layers = {scenario.name: scenario.hard for scenario in run.task.suites()["accept"].scenarios}
    scenarios = [result.scenario for result in episodes[Candidate.PREVIOUS]]
    hard = np.array([layers[name] for name in scenarios])
    rollouts = {
        name: Rollouts(np.array([r.reward for r in results]), np.array([float(r.unsafe) for r in results]), hard)
        for name, results in episodes.items()
    }
    fixed = summary["r_scale"], "WEIGHT_COLLAPSE" in summary["flags"], run.config.acceptance
    for size in sizes(len(scenarios), len(layers)):
        yield size, [relabel(rollouts, subset, *fixed) for subset in subsets(scenarios, size)]


def labels_by_n_eval(runs: Runs) -> list[Block]:
    arms, _ = _deciding(runs)
    if not arms:
        return [omitted("Labels against n_eval", _NONE)]
    counts: dict[str, dict[int, Counter[Label]]] = {arm: {} for arm in arms}
    used = []
    for arm, own in arms.items():
        for run, round_ in _picks(own, max(_ROUNDS_READ // len(arms), _LEAST_OF_AN_ARM)):
            for size, found in _relabelled(run, round_):
                counts[arm].setdefault(size, Counter()).update(found)
            used.append((arm, run.slot.seed, round_, run.records[round_].summary["label"], found[0]))
    ticks = sorted({size for each in counts.values() for size in each})

    def draw(axes: Axes, arm: str) -> None:
        for label, (colour, marker) in _LOOKS.items():
            rates = [tally[label] / tally.total() for tally in counts[arm].values()]
            axes.plot(list(counts[arm]), rates, color=colour, marker=marker, markersize=3.5, label=label)
        axes.set(xscale="log", ylim=(-0.04, 1.04))
        axes.set_xticks(ticks[::-2] if len(ticks) > 5 else ticks)
        axes.set_xticks([], minor=True)

    caption = (
        f"Stored accept episodes of {counted(len(used), 'round')}, spread evenly over each arm's seeds and rounds, "
        f"decided again by PASS on up to {MAX_SUBSETS} disjoint subsets of each size. That holds fixed the candidates, "
        "the previous model, the margins and any collapse: a run with a smaller n_eval would have taken another path. "
        "A small subset on which the two models never differ in cost passes both cost conditions, so ACCEPT can rise "
        "as n_eval falls. Nothing can be said of an n_eval above the run's own. At that one, "
        f"{sum(recorded == again for *_, recorded, again in used)} of the {len(used)} labels are as recorded."
    )
    rows = [
        (arm, size, tally.total(), *(tally[label] / tally.total() for label in _LABELS))
        for arm, each in counts.items()
        for size, tally in each.items()
    ]
    title = "Label rates against n_eval"
    columns = [ARM, Column("n_eval", "int"), Column("Decisions", "int"), *map(Column, _LABELS)]
    read = [ARM, SEED, ROUND, Column("Recorded", "text"), Column("Decided again", "text")]
    return [
        by_arm("labels-by-n-eval", title, caption, list(arms), draw, ("n_eval", "Share of decisions")),
        rounded_table("labels-by-n-eval", title, columns, rows, folded=True, keys=1),
        rounded_table("labels-by-n-eval-rounds", "The rounds that were decided again", read, used, shown=False),
    ]
