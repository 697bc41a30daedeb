"""A run's standard plots, from its DataFrames. They take the user's own Matplotlib style."""

import pandas as pd
from matplotlib import pyplot
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator, PercentFormatter

from fleetgate.core.errors import InputError
from fleetgate.report.plotting import COLOURS, MUTED

_ROUNDS_PER_WINDOW = 20  # a running mean spans this share of the run, since a round has few episodes


def _axes(ax: Axes | None) -> Axes:
    ax = ax or pyplot.figure(figsize=(7.5, 3.5), layout="constrained").add_subplot()
    ax.set_xlabel("round")
    ax.xaxis.set_major_locator(MaxNLocator(integer=True))
    return ax


def learning(rounds: pd.DataFrame, releases: pd.DataFrame, generic_cost: bool, ax: Axes | None) -> Axes:
    scores = rounds.set_index("round")[["clients_sr", "clients_cr", "clients_v"]].astype(float)
    if scores["clients_sr"].isna().all():
        raise InputError("the run has no clients' scores to plot: no round has finished, or it has a budget of privacy")
    lines = {"success": scores["clients_sr"], "with a cost" if generic_cost else "collisions": scores["clients_cr"]}
    if not generic_cost:
        lines["unsafe"] = scores["clients_cr"] + scores["clients_v"].fillna(0)
    ax, window = _axes(ax), max(len(scores) // _ROUNDS_PER_WINDOW, 1)
    for (name, rates), colour, dashes in zip(lines.items(), COLOURS, ("-", "-", "--"), strict=False):
        ax.plot(rates, color=colour, alpha=0.25, linewidth=0.7)
        smooth = rates.rolling(window, center=True, min_periods=1).mean()
        ax.plot(smooth, color=colour, linestyle=dashes, label=name, marker="." if window == 1 else "")
    if len(released := releases["round"].dropna()):
        ax.vlines(released.to_numpy(int), 0, 1, colors=MUTED, linestyles=":", label="release")
    ax.set(ylim=(-0.02, 1.02), ylabel="share of the clients' scoring episodes")
    ax.yaxis.set_major_formatter(PercentFormatter(1))
    ax.legend(loc="lower center", bbox_to_anchor=(0.5, 1), ncols=4, frameon=False)
    return ax


def weights(clients: pd.DataFrame, ax: Axes | None) -> Axes:
    if clients.empty:
        raise InputError("the run has no weights to plot, since no round has finished")
    grid = clients.pivot(index="client_id", columns="round", values="weight").astype(float)
    grid = grid.reindex(range(grid.index.max() + 1))  # a client that never took part is a blank row
    ax = _axes(ax)
    image = ax.imshow(grid, aspect="auto", interpolation="nearest", vmin=0)
    ax.set_ylabel("client")
    ax.yaxis.set_major_locator(MaxNLocator(integer=True))
    ax.figure.colorbar(image, ax=ax, label="weight")
    return ax
