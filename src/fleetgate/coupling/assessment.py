"""Judging a fit on its held-out rows, beside the baselines. Only the centralised one needs anyone's rows."""

from collections.abc import Iterator, Mapping, Sequence

import numpy as np
from sklearn.linear_model import RidgeCV

from fleetgate.core.arrays import Vector
from fleetgate.coupling.client import held_out_error
from fleetgate.coupling.config import MODELS
from fleetgate.coupling.influence import correlation, evidence, explain, stretches
from fleetgate.coupling.problem import Problem, Rows, Scaling, carried_forward
from fleetgate.coupling.server import Server
from fleetgate.store.records import Row

_RIDGES = np.logspace(-4, 1, 11)
_FAR_BEHIND = 2.0  # times the centralised error
_TREND = 0.7  # a state's correlation with time


def centralised_errors(problem: Problem) -> list[float]:
    """Of a ridge regression on everyone's last two rows, each column's penalty chosen on the training rows."""
    timeline = problem.timeline
    standard = [Scaling.of(each.values[: timeline.split]).standard(each.values) for each in problem.observed]
    y = np.hstack([carried_forward(own) for own in standard])

    def lagged(rows: Rows) -> Vector:
        return np.hstack([y[rows - 1], y[rows - 2]])

    train = timeline.train
    ridge = RidgeCV(_RIDGES * len(train), alpha_per_target=True).fit(lagged(train), y[train])
    ends = np.cumsum([own.shape[1] for own in standard])
    expected = np.split(ridge.predict(lagged(timeline.held_out)), ends[:-1], axis=1)
    return list(map(held_out_error, problem.names, expected, (own[timeline.held_out] for own in standard)))


def _cautions(clients: Mapping[str, Row], states: Mapping[int, Vector], errors: Mapping[str, Row]) -> Iterator[str]:
    """What should make a reader doubt the fit."""
    if bare := [name for name, own in clients.items() if own["latents"] >= len(own["columns"])]:
        yield f"The states of {', '.join(bare)} are as many as their columns, and so give those away to the server"
    if any(own["centralised"] is None for own in errors.values()):
        yield (
            "There is no centralised baseline, since no machine has all the raw columns. So nothing shows whether "
            "they would predict better than the server, as they do where a link is missed"
        )
    elif behind := [name for name, own in errors.items() if own["server"] > _FAR_BEHIND * own["centralised"]]:
        yield (
            f"All the raw columns predict {', '.join(behind)} far better than the server does. A link may be missed: "
            "it may take more than one step, or need more latents"
        )

    def trends(own: Vector) -> bool:
        return bool(np.nanmax(np.abs(np.corrcoef(np.arange(len(own)), own.T)[0, 1:]), initial=0) > _TREND)

    trending = [name for m, name in enumerate(clients) if trends(states[m])]
    if len(trending) > 1:
        yield f"{', '.join(trending)} all drift over time, which can look like links between them. Detrend them first"


def assess(server: Server, centralised: Sequence[float] | None) -> Row:
    """Tables of pairs are by target, then source. A pair that the graph rules out has 0."""
    names, timeline = server.names, server.timeline
    accounts = [server.accounts[m] for m in range(len(names))]
    explained = [explain(server.heads[m], timeline) for m in range(len(names))]

    def pairs(values: Sequence[Sequence[object]], otherwise: object = 0.0) -> dict[str, Row]:
        return {
            target: dict.fromkeys(names, otherwise)
            | {names[n]: v for n, v in zip(server.heads[m].sources, own, strict=True)}
            for m, (target, own) in enumerate(zip(names, values, strict=True))
        }

    supported = [evidence([server.states[n] for n in server.heads[m].sources], timeline) for m in range(len(names))]
    influence, gain = pairs([e.influence.tolist() for e in explained]), pairs([e.gain.tolist() for e in supported])
    notable = pairs([e.notable(each.influence) for e, each in zip(supported, explained, strict=True)], False)
    links = [
        {"source": source, "target": target, "influence": size, "gain": gain[target][source]}
        for target, own in influence.items()
        for source, size in own.items()
        if source != target and notable[target][source]
    ]
    both = np.concatenate([[e.attention, e.influence] for e in explained], axis=1)
    result: Row = {
        "clients": {
            name: {"columns": own.columns, "latents": server.states[m].shape[1]}
            | {"bytes_sent": server.bytes_in[m], "bytes_received": server.bytes_out[m]}
            | {"bytes_raw": len(timeline.follows) * len(own.columns) * np.dtype(np.float64).itemsize}
            for m, (name, own) in enumerate(zip(names, accounts, strict=True))
        },
        "rows": {"all": len(timeline.follows), "train": len(timeline.train), "held_out": len(timeline.held_out)},
        "influence": influence,
        "attention": pairs([e.attention.tolist() for e in explained]),
        "gain": gain,
        "links": sorted(links, key=lambda link: -link["influence"]),
        "errors": {
            name: dict(zip(MODELS, [*own.errors, centralised[m] if centralised else None], strict=True))
            for m, (name, own) in enumerate(zip(names, accounts, strict=True))
        },
        "correlation": {
            "means": correlation(*both),
            "over_time": pairs([e.correlation for e in explained], None),
        },
        "series": {
            "step": [int(rows[0]) for rows in stretches(timeline)],
            "held_out_from": timeline.split,
            "influence": pairs([e.influence_series.T.tolist() for e in explained], None),
            "attention": pairs([e.attention_series.T.tolist() for e in explained], None),
        },
    }
    return result | {"cautions": list(_cautions(result["clients"], server.states, result["errors"]))}
