"""What a faulty client does to its learner and its model. A collusion's maths is from the paper that it names."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np
import scipy  # which loads a subpackage at its first use; most processes need none

from fleetgate.aggregate.updates import difference, flat, moved
from fleetgate.core.arrays import Vector
from fleetgate.core.tensors import State, Tensors
from fleetgate.faults.settings import Kind
from fleetgate.learn.fleet.learner import FleetPpo
from fleetgate.learn.learner import Learner
from fleetgate.learn.lppo_lag import LppoLag
from fleetgate.learn.ppo_penalty import PpoPenalty
from fleetgate.policy.model import Model
from fleetgate.sim.episode import NO_PENALTY


def miscalibrated(model: Model, strength: float, client: int) -> Model:
    """Each input is off by an amount of its own, the same in every round. `strength` is in units of the inputs."""
    errors = np.random.default_rng(client).normal(0, abs(strength), len(model.offset))
    shift = np.divide(errors, model.scale, out=np.zeros(len(errors)), where=model.scale != 0)
    return replace(model, offset=(model.offset + shift).astype(np.float32))


def reckless(learner: Learner, state: State | None) -> tuple[Learner, State | None]:
    """With no price on an unsafe event."""
    if isinstance(learner, FleetPpo):
        free = learner.fleet.model_copy(update={"multiplier_min": 1e-6, "multiplier_max": 1e-6})
        learner = replace(learner, fleet=free)
    elif isinstance(learner, LppoLag):
        learner = replace(
            learner, lagrangian=learner.lagrangian.model_copy(update={"lambda_max": 0.0, "lambda_start": 0.0})
        )
    elif isinstance(learner, PpoPenalty):
        return replace(learner, penalty=NO_PENALTY), state
    return learner, state and state | {"multiplier": learner.initial_state()["multiplier"]}


@np.errstate(over="ignore", invalid="ignore")  # which the server sees in the upload
def tampered(trained: Model, start: Model, first: Model, faults: Mapping[Kind, float], seed: int) -> Model:
    """`first` is the earliest model that the client was sent."""
    for kind, strength in faults.items():
        parameters, update = trained.parameters, flat(difference(trained.parameters, start.parameters))
        if kind == "scale":
            parameters = {name: np.float32(strength) * tensor for name, tensor in parameters.items()}
        elif kind == "sign-flip":
            parameters = moved(start.parameters, -strength * update)
        elif kind == "noise":
            parameters = moved(parameters, np.random.default_rng(seed).normal(0, abs(strength), len(update)))
        elif kind == "replay":
            parameters = first.parameters
        elif kind == "push":
            bias = trained.network.layers("actor")[-1].bias
            parameters = parameters | {bias: parameters[bias].copy()}
            parameters[bias][-1] += strength
        elif kind == "nan":
            parameters = {name: np.full_like(tensor, np.nan) for name, tensor in parameters.items()}
        trained = trained.with_parameters(parameters)
    return trained


def alie(honest: Vector, strength: float) -> Vector:
    """A little is enough (arXiv 1902.06156): in each coordinate, the mean less that many standard deviations."""
    return np.asarray(honest.mean(axis=0) - strength * honest.std(axis=0))


def ipm(honest: Vector, strength: float) -> Vector:
    """Inner-product manipulation (arXiv 1903.03936): the mean, reversed."""
    return np.asarray(-strength * honest.mean(axis=0))


def min_max(honest: Vector, strength: float) -> Vector:
    """As `alie`, but as far as stays no further from any honest update than two of those are from each other.

    Shejwalkar and Houmansadr, "Manipulating the Byzantine", 2021. |mean - g sd - u_i|^2 is a parabola in g.
    """
    spread, offsets = honest.std(axis=0), honest.mean(axis=0) - honest
    if not spread.any():
        return alie(honest, 0.0)
    room = scipy.spatial.distance.pdist(honest, "sqeuclidean").max() - np.square(offsets).sum(axis=1)
    a, b = np.square(spread).sum(), (offsets * spread).sum(axis=1)
    return alie(honest, strength * float(((b + np.sqrt(b**2 + a * room)) / a).min()))


_COLLUSIONS = {"alie": alie, "ipm": ipm, "min-max": min_max}


@np.errstate(over="ignore", invalid="ignore")
def colluded(honest: list[Tensors], start: Tensors, faults: Mapping[Kind, float]) -> Tensors:
    """`honest` are the other clients' uploads."""
    (kind,) = (kind for kind in faults if kind in _COLLUSIONS)
    updates = np.array([flat(difference(upload, start)) for upload in honest])
    return moved(start, _COLLUSIONS[kind](updates, faults[kind]))
