"""Made-up systems with a known coupling: a one-layer graph attention moves the states, and sensors see them."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from fleetgate.core.arrays import Vector
from fleetgate.coupling import attention
from fleetgate.coupling.attention import Weights
from fleetgate.coupling.problem import Flags, Observed
from fleetgate.scenarios import draws

PROCESS_NOISE, ATTENTION = 0.25, 0.3
MAX_SPECTRAL_RADIUS = 0.95
_BURN_IN = 50


class Design(NamedTuple):
    clients: int = 3
    latents: int = 1
    observations: int = 8
    steps: int = 1000
    coupled: bool = True
    # The ranges of a client's effect on itself, and of a link's, at even attention.
    own: tuple[float, float] = (0.6, 0.9)
    cross: tuple[float, float] = (0.4, 0.7)
    sensor_noise: float = 0.1


SYSTEMS = {
    "coupled": Design(),
    "strong links": Design(own=(0.2, 0.4), cross=(0.8, 1.1)),
    "noisy sensors": Design(sensor_noise=0.5),
    "uncoupled": Design(coupled=False),
}


@dataclass(frozen=True)
class OwnBlock:
    """A filter's model with the true sensors and noises, and none of the links: f(h) = tanh(block h)."""

    block: Vector
    loadings: Vector
    initial_state: Vector
    initial_covariance: Vector
    process_noise: Vector
    sensor_noise: Vector

    def dynamics(self, states: Vector) -> tuple[Vector, Vector]:
        tanh = np.tanh(states @ self.block.T)
        return tanh, (1 - tanh**2)[..., None] * self.block

    def observation(self, states: Vector) -> tuple[Vector, Vector]:
        return states @ self.loadings.T, self.loadings[None].repeat(len(states), axis=0)


class System(NamedTuple):
    observed: list[Observed]
    states: Vector  # by row and client
    links: Flags  # by target and source, without self-loops
    heads: list[tuple[list[int], Weights]]  # each target's sources, itself first, and weights
    loadings: list[Vector]  # each client's, by column and state
    sensor_noise: float

    def own_blocks(self, shared: bool) -> list[OwnBlock]:
        """Each client's true W_mm, as if it had all of its own attention, or if `shared` an even share of it."""
        identity = np.eye(size := self.states.shape[2])
        return [
            OwnBlock(
                block=weights["W"][0] / (len(sources) if shared else 1),
                loadings=loadings,
                initial_state=np.zeros(size),
                initial_covariance=identity,
                process_noise=PROCESS_NOISE**2 * identity,
                sensor_noise=np.full(len(loadings), self.sensor_noise**2),
            )
            for (sources, weights), loadings in zip(self.heads, self.loadings, strict=True)
        ]

    def truth(self) -> tuple[Vector, Vector]:
        """Attention and Jacobians of the step from each row, by target and source."""
        steps, count, size = self.states.shape
        alpha, jacobians = np.zeros((steps, count, count)), np.zeros((steps, count, count, size, size))
        for m, (sources, weights) in enumerate(self.heads):
            fwd = attention.forward(weights, self.states[:, sources], limit=1.0)
            alpha[:, m, sources], jacobians[:, m, sources] = fwd.alpha, attention.jacobians(weights, fwd)
        return alpha, jacobians


class _Draws:
    """Random arrays from one seed. Each call takes a stream of its own."""

    def __init__(self, seed: int) -> None:
        self._seed, self._used = seed, 2**44  # clear of the entities that a fit with this seed draws

    def uniform(self, *shape: int) -> Vector:
        self._used += 1
        return draws.uniform(self._seed, draws.Component.TASK, int(np.prod(shape)), self._used).reshape(shape)

    def normal(self, *shape: int) -> Vector:
        self._used += 1
        return draws.normal(self._seed, draws.Component.TASK, int(np.prod(shape)), self._used).reshape(shape)


def system(design: Design, seed: int) -> System:
    """As many links as clients are drawn among all pairs, so some run both ways and some clients have none."""
    count, size, random = design.clients, design.latents, _Draws(seed)
    ranks = np.argsort(np.argsort((random.uniform(count, count) + np.eye(count)).ravel())).reshape(count, count)
    links = (ranks < min(count, count * (count - 1) // 2)) & design.coupled
    heads, linear = [], np.zeros((count, size, count, size))
    for m in range(count):
        sources = [m, *np.flatnonzero(links[m]).tolist()]
        blocks = [np.diag(np.interp(random.uniform(size), (0, 1), design.own))]
        for _ in sources[1:]:
            rotation = np.linalg.qr(random.normal(size, size)).Q * np.sign(random.normal(size))
            blocks.append(rotation * np.interp(random.uniform(1), (0, 1), design.cross))
        linear[m][:, sources] = np.stack(blocks, axis=1)
        a, b = ATTENTION * random.normal(2, size)
        heads.append((sources, {"W": len(sources) * np.array(blocks), "a": a, "b": b}))

    # A loop of links could otherwise hold the states at one of two extremes, and the held-out rows at the other.
    radius = np.abs(np.linalg.eigvals(linear.reshape(count * size, -1))).max()
    for _, weights in heads:
        weights["W"] *= min(1, MAX_SPECTRAL_RADIUS / radius)

    states = PROCESS_NOISE * random.normal(_BURN_IN + design.steps, count, size)
    for t in range(1, len(states)):
        for m, (sources, weights) in enumerate(heads):
            states[t, m] += attention.forward(weights, states[None, t - 1, sources], limit=1.0).prediction[0]
    states, observed, loadings = states[_BURN_IN:], [], []
    for m in range(count):
        drawn = random.normal(size, design.observations)
        seen = states[:, m] @ drawn / np.sqrt(size)
        loadings.append(drawn.T / np.sqrt(size))
        columns = [f"c{m}_y{i}" for i in range(design.observations)]
        observed.append(Observed(f"c{m}", columns, seen + design.sensor_noise * random.normal(*seen.shape)))
    return System(observed, states, links, heads, loadings, design.sensor_noise)
