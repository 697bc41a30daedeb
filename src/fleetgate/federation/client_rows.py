"""What the server knows of each client before it weighs them, as record rows."""

from collections.abc import Sequence

from fleetgate.aggregate.curves import Fit
from fleetgate.aggregate.residuals import Columns
from fleetgate.federation.config import RunConfig
from fleetgate.federation.uploads import Update
from fleetgate.sim.task import Task
from fleetgate.store.records import Row


def client_rows(
    round_: int, updates: Sequence[Update], columns: Columns, fit: Fit, config: RunConfig, task: Task
) -> list[Row]:
    episodes, rows = config.scoring.episodes, []
    for client, (update, scenario) in enumerate(zip(updates, task.clients(), strict=True)):
        row: Row = {"round": round_, "client_id": client, "scenario": scenario.name, "n_episodes": episodes}
        for channel, events in update.counts.items():
            row |= {channel.events: events, channel.rate: events / episodes}
        row |= {"d": update.difficulty, "c_max": fit.c_max, "lambda": config.sgda.lambda_, "mu": config.sgda.mu}
        rows.append(row | {name: float(values[client]) for name, values in columns.items()})
    return rows
