"""LPPO-Lag's multipliers, and how often they sat at their cap."""

from fractions import Fraction

import numpy as np

from fleetgate.analysis.diagnostics.summaries import mean
from fleetgate.analysis.report.blocks import Block, Column, Figure, Paragraph
from fleetgate.analysis.report.wording import listed
from fleetgate.study.pilots import saturation
from fleetgate.study.reporting.diagnostics.by_client import ClientGrid
from fleetgate.study.reporting.diagnostics.charts import Series, curves
from fleetgate.study.reporting.diagnostics.history import History, Runs
from fleetgate.study.reporting.diagnostics.layout import ARM, omitted, spread, table, without

_PANELS = {"Mean multiplier": "lambda_local", "Share of iterations at the cap": "lambda_saturation"}


def _saturations(run: History) -> list[Fraction]:
    shares = run.clients["lambda_saturation"]
    present = np.nonzero(~np.isnan(shares))
    cells = zip(present[1].tolist(), shares[present].tolist(), strict=True)
    rows = ({"client_id": client, "lambda_saturation": share} for client, share in cells)
    return saturation.saturations(rows, run.config.local_iterations)


def multipliers(runs: Runs) -> list[Block]:
    if not (arms := runs.played(lambda run: run.arm.learner == "lppo-lag")):
        return [omitted("Multipliers", "no run trained with LPPO-Lag")]
    rules, series, rows, widespread = runs.evidence.plan.pilots.p1, {}, [], []
    for arm, own in arms.items():
        values = {panel: [mean(run.clients[name], 1) for run in own] for panel, name in _PANELS.items()}
        series[arm] = Series(range(own[0].config.rounds), values)
        shares, settings = [share for run in own for share in _saturations(run)], own[0].config.lagrangian
        final = np.array([run.clients["lambda_local"][-1] for run in own])
        last, at_zero = mean(final, 1), np.mean(final[~np.isnan(final)] == 0)
        widespread += [arm] * saturation.is_widespread(shares, rules)
        saturated = float(sum(shares) / len(shares)), saturation.saturated(shares, rules) / len(shares)
        rows.append((arm, settings.d_safe, settings.lambda_max, spread(last), at_zero, *saturated, arm in widespread))
    columns = [ARM, Column("d_safe"), Column("Cap", "any"), Column("Last multiplier", "spread", 2)]
    columns += [
        Column("Clients that end at 0", digits=2),
        Column("Mean saturation"),
        Column("Clients saturated", digits=2),
    ]
    note = (
        "A client's saturation is the share of its iterations that ended with the multiplier at its cap, and from "
        f"{rules.saturated_from:g} it is saturated. Saturation is widespread if a share of {rules.widespread_from:g} "
        "of the clients are, over all seeds. At 0 the constraint does not bind."
    )
    caption = (
        "From the records: the multiplier at the end of each round, and its saturation in it, as means over clients."
    )
    grid, by_client = (
        ClientGrid(arms, "Multiplier", lambda run: mean(run.clients["lambda_local"], 0)),
        "multipliers-by-client",
    )
    blocks: list[Block] = [
        *curves("multipliers-by-round", "The multipliers by round", caption, series, runs.looks),
        Figure(
            by_client,
            "The multipliers by client",
            lambda canvas: grid.draw(canvas.subplots(), (0, grid.largest)),
            grid.height,
            "From the records, as a mean over seeds and the rounds that the client took part in. Grey: no such client.",
        ),
        grid.table(by_client, "The multipliers by client"),
        table("saturation", "Saturation", [*columns, Column("Widespread", "bool")], rows, note=note),
    ]
    if widespread:
        text = f"In {listed(widespread)}, LPPO-Lag acted as an adaptive penalty, and no constraint is claimed."
        blocks.append(Paragraph(text, "warning", "Saturation is widespread."))
    return [*blocks, *without(runs.where(lambda run: run.arm.learner != "lppo-lag"), "PPO-penalty has no multiplier")]
