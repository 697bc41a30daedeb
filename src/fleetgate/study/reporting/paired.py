"""The figure of paired differences."""

from collections.abc import Callable, Mapping

from matplotlib.figure import Figure as Canvas

from fleetgate.analysis.estimates import Json
from fleetgate.analysis.report.blocks import Figure
from fleetgate.analysis.report.plotting import COLOURS, INK, MUTED

_LABEL = 28  # characters


def paired_differences(name: str, claims: Mapping[str, Json], margin: Callable[[Json], float | None]) -> list[Figure]:
    """One figure for each family."""
    figures = []
    for place, family in enumerate(dict.fromkeys(claim["family"] for claim in claims.values()), 1):
        members = {key: claim for key, claim in claims.items() if claim["family"] == family}
        lines = sum(len(claim["tests"]) + 1 for claim in members.values())
        note = (
            "Grey dots are seeds; the square and bar are the mean and its interval, filled where the part holds. "
            "An orange stroke is a non-inferiority margin."
        )
        title = f"Paired differences in the {family} family"
        figures.append(Figure(f"{name}-{place}", title, _drawing(members, margin), 0.6 + 0.21 * lines, note))
    return figures


def _drawing(claims: Mapping[str, Json], margin: Callable[[Json], float | None]) -> Callable[[Canvas], None]:
    def draw(canvas: Canvas) -> None:
        axes = canvas.subplots()
        labels: list[tuple[str, bool]] = []
        for name, claim in claims.items():
            labels.append((f"{name[:_LABEL]}: {claim['label'][:_LABEL]}", True))
            for test in claim["tests"].values():
                y, seeds = len(labels), test["differences"]
                labels.append((test["label"], False))
                # Spread out, so that seeds with one value all show.
                heights = [y + 0.5 * ((place + 0.5) / len(seeds) - 0.5) for place in range(len(seeds))]
                axes.plot(seeds, heights, "o", color=MUTED, alpha=0.5, markersize=3, markeredgewidth=0)
                if test["interval"]:
                    axes.plot(test["interval"], [y, y], color=COLOURS[0], linewidth=1.8)
                axes.plot(test["mean"], y, "s", color=COLOURS[0], markerfacecolor=None if test["holds"] else "white")
                if (line := margin(test)) is not None:
                    axes.plot([line, line], [y - 0.4, y + 0.4], color=COLOURS[1], linewidth=1.8)
        axes.axvline(0, color=INK, linewidth=0.8)
        axes.set_yticks(range(len(labels)), [label for label, _ in labels])
        for tick, (_, heads) in zip(axes.get_yticklabels(), labels, strict=True):
            tick.set_fontweight("bold" if heads else "normal")
        axes.set(ylim=(len(labels) - 0.4, -0.6), xlabel="Method minus control")
        axes.tick_params(axis="y", length=0)
        axes.grid(axis="y", visible=False)

    return draw
