"""The server scores its own roads, weighs the replies by SGDA, and releases only what passes."""

import json
from pathlib import Path
from typing import Any

import numpy as np
from flwr.app import ArrayRecord, Context, MetricRecord, RecordDict
from flwr.serverapp import Grid, ServerApp

from braking import task
from fleetgate.integrations.flower import Releases, ServerOps, SgdaStrategy

FIT = np.linspace(0, 1, 9).tolist()
ACCEPT = np.repeat([0.1, 0.5, 0.9], 1000)

app = ServerApp()


def score_grid(server_round: int, arrays: ArrayRecord) -> dict[str, list[float]]:
    (policy,) = arrays.to_numpy_ndarrays()
    rows = [task.rates(policy, difficulty, seed=[3, server_round, i]) for i, difficulty in enumerate(FIT)]
    return {name: [row[name] for row in rows] for name in rows[0]}


def roll_out(server_round: int, arrays: ArrayRecord) -> dict[str, Any]:
    """The seed depends on the round alone, so every candidate meets the same episodes."""
    played = task.drive(arrays.to_numpy_ndarrays()[0], ACCEPT, len(ACCEPT), seed=[4, server_round])
    return {"reward": played["reward"], "unsafe": played["cr"] | played["v"], "hard": ACCEPT > 2 / 3}


def drive(server_round: int, arrays: ArrayRecord, episodes: range) -> dict[str, Any]:
    """For the release test. Every model is asked for the same ranges, so a range's start can seed its episodes."""
    seed = [6, server_round, episodes.start]
    roads = np.random.default_rng([*seed, 1]).choice(ACCEPT, len(episodes))
    played = task.drive(arrays.to_numpy_ndarrays()[0], roads, len(episodes), seed)
    unsafe = played["cr"] | played["v"]
    return {"success": played["sr"], "collision": played["cr"], "unsafe": unsafe, "reward": played["reward"]}


def finetune(server_round: int, arrays: ArrayRecord) -> ArrayRecord:
    return ArrayRecord([task.train(arrays.to_numpy_ndarrays()[0], 0.5, seed=[5, server_round], steps=1)])


def each_clients_rates(replies: list[RecordDict], _: str) -> MetricRecord:
    metrics: list[Any] = [reply["metrics"] for reply in replies]
    return MetricRecord({name: [own[name] for own in metrics] for name in ("d", "sr", "cr", "v")})


@app.main()
def main(grid: Grid, context: Context) -> None:
    grids = {}

    def recorded_grid(server_round: int, arrays: ArrayRecord) -> dict[str, list[float]]:
        grids[server_round] = score_grid(server_round, arrays)
        return grids[server_round]

    clients, rounds = int(context.run_config["clients"]), int(context.run_config["rounds"])
    releases = Releases(drive)
    strategy = SgdaStrategy(
        recorded_grid,
        refit_every=3,
        server_ops=ServerOps(roll_out, r_scale=1.0, finetune=finetune),
        releases=releases,
        min_available_nodes=clients,
        min_train_nodes=clients,
        fraction_evaluate=0.0,
        train_metrics_aggr_fn=each_clients_rates,
    )
    result = strategy.start(grid, ArrayRecord([task.START]), num_rounds=rounds)
    print(f"Policy: {releases.arrays.to_numpy_ndarrays()[0]}, released in round {releases.round}")
    if path := str(context.run_config["history"]):
        history = [{"grid": grids.get(t), **metrics} for t, metrics in result.train_metrics_clientapp.items()]
        Path(path).write_text(json.dumps(history, indent=1))
