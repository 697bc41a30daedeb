"""A study's tables in docs/results.md, and its figure, from its plan and the per-seed rows beside it.

python benchmarks/verdicts.py docs/results/protocol.toml
"""

import sys
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure as Canvas

from fleetgate.report import plotting
from fleetgate.report.blocks import Figure
from fleetgate.report.wording import number
from fleetgate.stats.estimates import Json, intervals_of
from fleetgate.stats.plan import contrast_label
from fleetgate.stats.seed_table import ID_SUITE, Metric, SeedTable
from fleetgate.stats.verdicts import analyze
from fleetgate.study.plan.plan_file import parse_plan
from fleetgate.tables.reader import read_seed_table

RATES: dict[Metric, str] = {"sr": "Success", "cr": "Collisions", "c_ind": "Unsafe"}


def _cell(estimate: Json, signed: bool = False) -> str:
    mean, low, high = (number(100 * x, 1, signed=signed) for x in (estimate["mean"], *estimate["interval"]))
    return f"{mean} [{low}, {high}]"


def _grid(titles: list[str], rows: list[list[str]]) -> str:
    return "\n".join(f"| {' | '.join(row)} |" for row in (titles, ["---"] * len(titles), *rows))


def _claim(name: str, claim: Json) -> str:
    words = f"`{name}` {claim['p_adjusted']:.2g}"
    return f"**{words}**" if claim["supported"] else words


class Verdicts:
    def __init__(self, plan_file: Path) -> None:
        self.plan = parse_plan(plan_file)
        rows = read_seed_table(plan_file.with_suffix(".csv"), list(self.plan.arms), note=print)
        self.table, self.analysis = SeedTable(rows), analyze(rows, self.plan.analysis)

    def contrasts(self) -> Iterator[tuple[str, Json, list[str]]]:
        """Each one's label, effects and claims. A claim and its opposite share the first one's contrast."""
        claims, seen = self.analysis["claims"], []
        for entry in (*claims.values(), *self.analysis["contrasts"].values()):
            if (arms := entry["contrast"].keys()) not in seen and ID_SUITE in entry["effects"]:
                seen.append(arms)
                own = [_claim(name, claim) for name, claim in claims.items() if claim["contrast"].keys() == arms]
                yield contrast_label(entry["contrast"]), entry["effects"][ID_SUITE], own

    def tables(self) -> list[str]:
        def rates(arm: str) -> list[str]:
            samples = np.array([self.table.rates(arm, ID_SUITE, rate, self.plan.seeds) for rate in RATES])
            return list(map(_cell, intervals_of(samples)))

        changes = [
            [label, *(_cell(effects[rate], signed=True) for rate in RATES), "; ".join(claims)]
            for label, effects, claims in self.contrasts()
        ]
        return [
            _grid(["Arm", *RATES.values()], [[arm, *rates(arm)] for arm in self.plan.arms]),
            _grid(["Contrast", *RATES.values(), "Claims, with corrected p"], changes),
        ]


def draw(contrasts: dict[str, Json], canvas: Canvas) -> None:
    for axes, (rate, title) in zip(plotting.panels(canvas, len(RATES), sharey=True), RATES.items(), strict=True):
        axes.axvline(0, color=plotting.MUTED, linewidth=0.8)
        for place, effects in enumerate(contrasts.values()):
            seeds, mean, interval = (100 * np.array(effects[rate][key]) for key in ("differences", "mean", "interval"))
            axes.plot(seeds, np.full(len(seeds), place + 0.2), ".", color=plotting.MUTED, alpha=0.7)
            axes.plot(interval, [place] * 2, color=plotting.COLOURS[0])
            axes.plot(mean, place, "o", color=plotting.COLOURS[0])
        axes.set(title=title, xlabel="Difference, in points", ylim=(len(contrasts) - 0.4, -0.5))
        axes.set_yticks(range(len(contrasts)), contrasts)


def main(plan_file: Path) -> None:
    verdicts = Verdicts(plan_file)
    print(*verdicts.tables(), sep="\n\n")
    contrasts = {label: effects for label, effects, _ in verdicts.contrasts()}
    figure = Figure(plan_file.stem, verdicts.plan.title, partial(draw, contrasts), height=0.9 + 0.4 * len(contrasts))
    plan_file.with_suffix(".svg").write_bytes(plotting.render(figure)["svg"])


if __name__ == "__main__":
    main(Path(sys.argv[1]))
