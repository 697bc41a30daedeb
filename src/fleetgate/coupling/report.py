"""The report of a coupling fit: its tables and figures."""

from collections.abc import Sequence
from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from fleetgate.coupling.config import MODELS
from fleetgate.coupling.estimators import FITTED, OWN_BLOCK, OWN_SHARE
from fleetgate.report import plotting
from fleetgate.report.blocks import Block, Bullets, Column, Figure, Paragraph, Report, Section, Table, table_of
from fleetgate.report.wording import counted, number, with_interval
from fleetgate.store.records import Row

if TYPE_CHECKING:
    from matplotlib.figure import Figure as Canvas

MODEL_NAMES = {model: model.replace("_", " ").capitalize() for model in MODELS}
_LABELLED_UP_TO = 8  # clients
_TARGETS_DRAWN = 6
_FILTERS = {
    OWN_BLOCK: "An own-block filter has its client's true dynamics as if nobody else had attention.",
    OWN_SHARE: "An own-share filter has them as if attention were even.",
    FITTED: "A fitted filter is learnt from the data.",
}


def report(result: Row) -> Report:
    rows = result["rows"]
    subtitle = (
        f"{result['source']}: {counted(len(result['clients']), 'client')}, {rows['train']:,} rows to train and "
        f"{rows['held_out']:,} held out. This is a local, first-order account on an assumed graph: no proof of cause."
    )
    sections = [
        Section("influence", "Influence", _influence(result)),
        Section("errors", "Held-out error", _errors(result)),
        Section("bytes", "Bytes exchanged", [_bytes(result)]),
    ]
    if result["notes"]:
        sections.insert(0, Section("reading", "What was dropped or missing", [Bullets(result["notes"])]))
    if result["cautions"]:
        sections.insert(0, Section("cautions", "Cautions", [Bullets(result["cautions"])]))
    if "recovery" in result:
        sections.append(Section("recovery", "Recovery of the known coupling", _recovery(result["recovery"])))
    return Report("Who influences whom", subtitle, sections)


def _influence(result: Row) -> list[Block]:
    names, over_time = list(result["clients"]), result["correlation"]["over_time"]

    def pair(source: str, target: str) -> tuple[object, ...]:
        tables = (result["influence"], result["gain"], result["attention"], over_time)
        return source, target, *(table[target][source] for table in tables)

    columns = [Column("Source", "text"), Column("Target", "text")]
    columns += [Column(title) for title in ("Mean |J|", "Held-out gain", "Mean attention", "Attention with |J|")]
    meaning = (
        "|J| is how far the server's prediction of the target moves with the source's state, in standard deviations. "
        "The gain is the share of the held-out error in the target's next state that the source takes away, in a "
        "linear refit. A link is notable if both are clear."
    )
    notable = [pair(link["source"], link["target"]) for link in result["links"]]
    every = [pair(source, target) for target in names for source in names]
    strongest = sorted(names, key=lambda m: -max(size for n, size in result["influence"][m].items() if n != m))
    targets = [name for name in names if name in strongest[:_TARGETS_DRAWN]]
    agreement = (
        f"Over all pairs, mean attention and mean |J| correlate at {number(result['correlation']['means'], 2)}. "
        "Attention can trade off against the weights that it multiplies, so read |J|."
    )
    drawn = f"The strongest sources of up to {_TARGETS_DRAWN} targets, averaged over stretches of time."
    links: Block = Paragraph(f"No link is notable. {meaning}")
    if notable:
        links = Table(
            "links", "Notable links", columns, notable, f"{meaning} The last column is a correlation over time."
        )
    draw_over_time = partial(_draw_over_time, result, targets)
    return [
        Figure("graph", "The influence graph", partial(_draw_graph, result), 3.3),
        links,
        Table("pairs", "Every pair", columns, every, folded=True),
        Paragraph(agreement),
        Figure("over-time", "Attention and Jacobians", draw_over_time, 0.8 + 1.3 * len(targets), drawn),
    ]


def _models(result: Row) -> dict[str, str]:
    """Those that the fit has errors for, and their titles."""
    errors = next(iter(result["errors"].values()))
    return {model: title for model, title in MODEL_NAMES.items() if errors[model] is not None}


def _errors(result: Row) -> list[Block]:
    models = _models(result)
    columns = [Column("Client", "text"), Column("Columns", "int"), Column("State", "int")]
    rows = [
        (name, len(own["columns"]), own["latents"], *(result["errors"][name][model] for model in models))
        for name, own in result["clients"].items()
    ]
    note = (
        "One step ahead, in standardised columns. Fixed is the client's own estimator, and Augmented the same with "
        "what it learnt. Server is the server's prediction from everyone's states, and No feedback that of a server "
        "trained on the states alone. "
    )
    if "centralised" in models:
        note += "Centralised is a ridge regression on everyone's last two raw rows."
    else:
        note += "Each client worked out its own errors. There is no centralised baseline: no machine has all the rows."
    table = Table("errors", "Mean squared error", [*columns, *map(Column, models.values())], rows, note)
    return [table, Figure("errors", "Each client against the baselines", partial(_draw_errors, result), 2.8)]


def _bytes(result: Row) -> Table:
    columns = [Column("Client", "text"), *(Column(title, "int") for title in ("Sent", "Received", "Its raw rows"))]
    rows = [
        (name, own["bytes_sent"], own["bytes_received"], own["bytes_raw"]) for name, own in result["clients"].items()
    ]
    return Table("bytes", "In training, as float64, without framing", columns, rows)


def _recovery(recovery: Row) -> list[Block]:
    def mean(row: Row, name: str) -> float | None:
        return row[name]["mean"] if row[name] else None

    summaries, case = recovery["summaries"], Column("Case", "text")
    found = [
        (
            *(row["case"], *(with_interval(row[name]) for name in ("auc", "jacobian_correlation"))),
            *(mean(row, "cross_correlation"), mean(row, "attention_correlation"), row["largest_absent"]["most"]),
            *(mean(row, "missed_links"), mean(row, "false_links")),
        )
        for row in summaries
    ]
    columns = [case, Column("ROC-AUC", "level", 2), Column("J with truth", "level", 2)]
    columns += [Column(title, digits=2) for title in ("Cross only", "Attention", "Largest absent", "Missed", "False")]
    note = (
        f"Means over {len(recovery['seeds'])} seeds, with 95% bootstrap intervals; the sections above show the first. "
        "The AUC ranks true links against absent ones by |J|. Correlations are with the truth at every row; Cross "
        "only leaves out each client's effect on itself. Largest absent is the highest |J| of an absent link in any "
        "seed. Missed and False count notable links a seed."
    )
    if len(recovery["filters"]) > 1:
        note = " ".join([note, *(_FILTERS[kind] for kind in recovery["filters"]), "Anchor 0 is the paper's method."])
    errors = [
        (
            *(row["case"], mean(row, "fixed")),
            *(with_interval(row[name]) for name in ("augmented_change", "server_change")),
            *(mean(row, name) for name in ("no_feedback", "centralised", "bytes")),
        )
        for row in summaries
    ]
    error_columns = [case, Column("Fixed"), Column("Augmented, change", "effect"), Column("Server, change", "effect")]
    error_columns += [Column("No feedback"), Column("Centralised"), Column("Bytes", "int")]
    return [
        Table("recovery", "Links and Jacobians", columns, found, note),
        Table("recovery-errors", "Held-out error, over clients", error_columns, errors),
        table_of("recovery-seeds", "Every seed", recovery["rows"], shown=False),
    ]


def _short(name: str) -> str:
    return name if len(name) <= 16 else name[:15] + "\N{HORIZONTAL ELLIPSIS}"


def _draw_graph(result: Row, canvas: "Canvas") -> None:
    names, (circle, grid) = list(result["clients"]), canvas.subplots(1, 2)
    angles = np.pi * (0.75 - 2 * np.arange(len(names)) / len(names))
    places = dict(zip(names, np.column_stack([np.cos(angles), np.sin(angles)]), strict=True))
    box = {"boxstyle": "round,pad=0.5", "facecolor": "#e3f0f8", "edgecolor": plotting.COLOURS[0]}
    boxes = {name: circle.text(*at, _short(name), ha="center", va="center", bbox=box) for name, at in places.items()}
    strongest = max((link["influence"] for link in result["links"]), default=1.0)
    for link in result["links"]:
        source, target = link["source"], link["target"]
        arrow = {"arrowstyle": "-|>", "color": plotting.INK, "connectionstyle": "arc3,rad=0.12", "mutation_scale": 14}
        arrow |= {"patchA": boxes[source].get_bbox_patch(), "patchB": boxes[target].get_bbox_patch(), "shrinkB": 4}
        circle.annotate(
            "", places[target], places[source], arrowprops=arrow | {"linewidth": 3 * link["influence"] / strongest}
        )
    circle.set(xlim=(-1.3, 1.3), ylim=(-1.15, 1.15), title="Notable links" if result["links"] else "No notable link")
    circle.set_axis_off()

    sizes = np.array([list(own.values()) for own in result["influence"].values()])
    others = np.where(np.eye(len(names)), np.nan, sizes)
    top = max(float(np.nanmax(others)), 0.5)
    canvas.colorbar(grid.pcolormesh(others, cmap="Blues", vmin=0, vmax=top), ax=grid, label="Mean |J|")
    if len(names) <= _LABELLED_UP_TO:
        for (m, n), size in np.ndenumerate(sizes):
            colour = plotting.MUTED if m == n else "white" if size > 0.6 * top else plotting.INK
            grid.text(n + 0.5, m + 0.5, f"{size:.2f}", ha="center", va="center", color=colour)
    ticks = np.arange(len(names)) + 0.5
    grid.set_xticks(ticks, map(_short, names), rotation=90 if len(names) > 4 else 0)
    grid.set_yticks(ticks, map(_short, names))
    grid.set(xlabel="Source", ylabel="Target", ylim=(len(names), 0))
    grid.grid(False)


def _draw_over_time(result: Row, targets: Sequence[str], canvas: "Canvas") -> None:
    series, names = result["series"], list(result["clients"])
    shown: dict[str, plotting.Look] = {}
    for row, target in zip(canvas.subplots(len(targets), 2, sharex=True, squeeze=False), targets, strict=True):
        allowed = [name for name in names if name != target and series["influence"][target][name]]
        sources = sorted(allowed, key=lambda name: -result["influence"][target][name])[:4]
        for axes, what, title in zip(row, ("attention", "influence"), ("Attention", "|J|"), strict=True):
            for source in sources:
                place, colours = names.index(source), plotting.COLOURS
                style = ("-", "--", ":", "-.")[place // len(colours)]
                shown[source] = look = plotting.Look(colours[place % len(colours)], "", style)
                axes.plot(series["step"], series[what][target][source], **look._asdict(), linewidth=0.9)
            axes.axvline(series["held_out_from"], color=plotting.MUTED, linestyle=":")
            axes.set(title=f"{title} on {_short(target)}", ylim=(0, max(axes.get_ylim()[1], 0.5)))
    for axes in row:
        axes.set_xlabel("Step; held out from the dotted line")
    if shown:
        plotting.legend(canvas, {f"from {_short(name)}": shown[name] for name in names if name in shown})


def _draw_errors(result: Row, canvas: "Canvas") -> None:
    axes, found, models = canvas.subplots(), result["errors"], _models(result)
    for place, (model, name) in enumerate(models.items()):
        heights = [own[model] for own in found.values()]
        offset = 0.16 * (place - (len(models) - 1) / 2)
        axes.bar(np.arange(len(found)) + offset, heights, 0.15, label=name, color=plotting.COLOURS[place])
    axes.set_xticks(range(len(found)), map(_short, found), rotation=90 if len(found) > _LABELLED_UP_TO else 0)
    axes.set_ylabel("Mean squared error")
    axes.grid(False, axis="x")
    canvas.legend(loc="outside lower center", ncols=len(models))
