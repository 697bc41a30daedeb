"""A sweep's result as a table and a figure, with intervals over the seeds."""

import itertools
from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
import scipy
from matplotlib.figure import Figure as Canvas
from matplotlib.ticker import PercentFormatter

from fleetgate.report import plotting
from fleetgate.report.blocks import Block, Column, Figure, Paragraph, Report, Table, table_of
from fleetgate.report.wording import Data, counted, listed, plain_rates, setting
from fleetgate.sweep.playing import WORKING

_SHOWN = ("sr", "cr", "c_ind")
_LABEL_CHARACTERS, _CONTEXT, _PANEL_CHARACTERS = 30, 8, 36


def _estimate(values: Sequence[float]) -> dict[str, Any]:
    """The mean, with Student's 95% interval. A bootstrap's is too narrow for so few seeds."""
    mean = float(np.mean(values))
    if len(values) < 2:
        return {"mean": mean, "interval_95": None}
    half = float(scipy.stats.t.ppf(0.975, len(values) - 1) * scipy.stats.sem(values))
    return {"mean": mean, "interval_95": [max(mean - half, 0.0), min(mean + half, 1.0)]}


def _groups(result: Data) -> list[list[Data]]:
    """The rows of each combination of values."""
    rows, seeds = result["rows"], len(result["seeds"])
    return [rows[start : start + seeds] for start in range(0, len(rows), seeds)]


def means(result: Data) -> list[dict[str, Any]]:
    rates = [prefix + rate for prefix in ("", WORKING) for rate in _SHOWN]
    return [
        {key: rows[0][key] for key in result["varied"]}
        | {"released": sum(row["release_round"] is not None for row in rows)}
        | {rate: _estimate([row[rate] for row in rows]) for rate in rates}
        for rows in _groups(result)
    ]


def _titles(result: Data) -> dict[str, str]:
    return {rate: name for rate, name in plain_rates(result["generic_cost"]).items() if rate in _SHOWN}


def _means_table(result: Data) -> Table:
    def level(estimate: Data) -> str:
        ends = estimate["interval_95"]
        return f"{100 * estimate['mean']:.1f}" + (f" [{100 * ends[0]:.1f}, {100 * ends[1]:.1f}]" if ends else "")

    titles = _titles(result)
    columns = [*(Column(key, "text") for key in result["varied"]), Column("model", "text")]
    rows = [
        [*(setting(cell[key]) for key in result["varied"]), model, *(level(cell[prefix + rate]) for rate in titles)]
        for cell in result["means"]
        for prefix, model in (("", "release"), (WORKING, "last working"))
        if not prefix or any(cell[prefix + rate] != cell[rate] for rate in titles)
    ]
    seeds = len(result["seeds"])
    how = f"means over {seeds} seeds, with 95% intervals" if seeds > 1 else "one seed, which gives no interval"
    return Table(
        "means",
        f"% of episodes: {how}",
        [*columns, *map(Column, titles.values())],
        rows,
        keys=len(result["varied"]),
    )


def _shared_start(texts: list[str]) -> int:
    """Its length, less a little that is kept for context."""
    alike = itertools.takewhile(lambda letters: len(set(letters)) == 1, zip(*texts, strict=False))
    return max(len(list(alike)) - _CONTEXT, 0)


def _labels(values: Sequence[Any]) -> list[str]:
    """Long values lose what they all begin and end with, since the rest is what tells them apart."""
    texts = list(map(setting, values))
    if max(map(len, texts)) > _LABEL_CHARACTERS and len(texts) > 1:
        start = _shared_start(texts)
        end = _shared_start([text[start:][::-1] for text in texts])
        texts = ["..." * bool(start) + text[start : len(text) - end] + "..." * bool(end) for text in texts]
    cut = [text if len(text) <= _LABEL_CHARACTERS else f"{text[: _LABEL_CHARACTERS - 3]}..." for text in texts]
    return cut if len(set(cut)) == len(cut) else [f"{place}. {text}" for place, text in enumerate(cut, 1)]


def _series(result: Data) -> list[str]:
    """One for each combination of the keys after the first."""
    labels = ([f"{key} = {label}" for label in _labels(values)] for key, values in list(result["varied"].items())[1:])
    return [", ".join(each) for each in itertools.product(*labels)]


def _draw(result: Data, canvas: Canvas) -> None:
    """The first varied key runs along each panel."""
    (first, values), names = next(iter(result["varied"].items()), ("", [""])), _series(result)
    ticks = _labels(values)
    upright = sum(len(tick) + 2 for tick in ticks) > _PANEL_CHARACTERS
    looks, titles = list(plotting.looks(list(map(str, range(len(names))))).values()), _titles(result)
    step = 0.7 / len(names)
    for axes, (rate, title) in zip(plotting.panels(canvas, len(titles)), titles.items(), strict=True):
        for number, (cell, rows) in enumerate(zip(result["means"], _groups(result), strict=True)):
            place, series = divmod(number, len(names))
            x, (colour, marker, _) = place + step * (series - (len(names) - 1) / 2), looks[series]
            for prefix, at, width in (("", x, 1.3), (WORKING, x + step / 5, 0.5)):
                if ends := cell[prefix + rate]["interval_95"]:
                    axes.plot([at, at], ends, color=colour, linewidth=width)
            axes.plot([x - step / 5] * len(rows), [row[rate] for row in rows], ".", color=colour, alpha=0.45)
            axes.plot(x + step / 5, cell[WORKING + rate]["mean"], marker, color=colour, fillstyle="none")
            axes.plot(x, cell[rate]["mean"], marker, color=colour)
        axes.set_xticks(range(len(values)), ticks, rotation=90 if upright else 0)
        axes.set(title=title, xlabel=first, xlim=(-0.5, len(values) - 0.5))
        axes.yaxis.set_major_formatter(PercentFormatter(1))
    point = {"color": plotting.MUTED, "linestyle": "", "marker": "o"}
    marks = {"release": point, "last working model": point | {"fillstyle": "none"}, "one seed": point | {"marker": "."}}
    series_looks = {name: look._replace(linestyle="") for name, look in zip(names, looks, strict=True) if name}
    plotting.legend(canvas, series_looks, marks)


def sweep_report(result: Data) -> Report:
    rows = result["rows"]
    about = (
        f"{counted(len(rows), 'run')} on development seeds. Every model drove the same "
        f"{counted(result['episodes'], 'episode')} of the suite {result['suite']}, engine {result['engine']}."
    )
    notes = list(result["notes"])
    if idle := sum(row["release_round"] is None for row in rows):
        notes.append(f"{idle} of the runs released nothing, so their release is the starting model.")
    if diverged := sum(row["status"] == "diverged" for row in rows):
        notes.append(f"{diverged} of the runs diverged. They count, with their last models.")
    cells = [
        row | {key: setting(row[key]) for key in result["varied"] if isinstance(row[key], list | dict)} for row in rows
    ]
    caption = "A bar is the 95% interval of the mean. It covers the training seeds, and not other episodes."
    blocks: list[Block] = [
        Figure("sweep", "Rates by value", partial(_draw, result), 4 + 0.17 * len(_series(result)), caption),
        _means_table(result),
        *(Paragraph(note, "warning", "Note:") for note in notes),
        table_of("runs", "Each run", cells, folded=True),
    ]
    return Report(f"Sweep of {listed(list(result['varied'])) or 'seeds'}", about, blocks)
