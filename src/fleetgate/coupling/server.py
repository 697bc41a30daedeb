"""The server: a graph-attention model for each target. It holds states and predictions, and never an observation."""

import re
from collections.abc import Iterator, Sequence

import numpy as np

from fleetgate.core.arrays import Vector
from fleetgate.core.errors import InputError, unknown
from fleetgate.coupling import attention, training
from fleetgate.coupling.attention import Weights
from fleetgate.coupling.config import MAX_COLUMNS, MAX_LATENTS, MODELS, CouplingConfig
from fleetgate.coupling.problem import Account, Rows, Timeline
from fleetgate.coupling.training import Adam, Purpose

_INITIAL_ATTENTION_SD = 0.01
_CELLS = 2**20  # of the Jacobians held at once
# One client's overflow would spoil the others' heads. Its states are standardised on the training rows.
_LARGEST, _LARGEST_IN_TRAINING = 1e120, 1e6


def source_lists(config: CouplingConfig, names: Sequence[str]) -> list[list[int]]:
    """For each client, itself and then those that may influence it."""
    for name in (name for target, sources in config.sources.items() for name in (target, *sources)):
        if name not in names:
            raise InputError(f"sources: {unknown('client', name, names)}")
    allowed = [config.sources.get(name, names) for name in names]
    return [[m, *(n for n, name in enumerate(names) if n != m and name in own)] for m, own in enumerate(allowed)]


class Head:
    """The model of one target. Heads share no weights, so none waits for another's messages."""

    def __init__(
        self, config: CouplingConfig, sources: Sequence[int], states: Sequence[Vector], timeline: Timeline
    ) -> None:
        """`states` has every client's h_c. The target is the first of its sources."""
        self._config, self.sources, self._states, self._train = config, list(sources), states, timeline.train
        self.sizes = [states[n].shape[1] for n in sources]
        count, size = len(sources), self.sizes[0]
        a, b = _INITIAL_ATTENTION_SD * training.normal(config, Purpose.SERVER_WEIGHTS, (2, size), sources[0])
        # Even attention divides every W by the count. It starts as "each state stays, and nobody has influence".
        self.weights: Weights = {"W": np.zeros((count, size, max(self.sizes))), "a": a, "b": b}
        self.weights["W"][0, :, :size] = count * np.eye(size)
        self._adam = Adam(config, self.weights, {"W": count, "a": 1 / count, "b": 1 / count})
        self.train_rows = len(self._train)
        self.losses: list[float] = []

    def inputs(self, rows: Rows) -> Vector:
        """The sources' states one step before."""
        padded = np.zeros((len(rows), len(self.sources), max(self.sizes)))
        for place, (n, size) in enumerate(zip(self.sources, self.sizes, strict=True)):
            padded[:, place, :size] = self._states[n][rows - 1]
        return padded

    def chunks(self, rows: Rows) -> Iterator[Rows]:
        step = max(1, _CELLS // self.weights["W"].size)
        return (rows[start : start + step] for start in range(0, len(rows), step))

    def predictions(self, rows: Rows) -> Vector:
        """htilde_s."""
        return np.concatenate(
            [attention.forward(self.weights, self.inputs(each)).prediction for each in self.chunks(rows)]
        )

    def next_states(self, rows: Rows) -> Vector:
        """The target's h_c, which is what it predicts."""
        return np.asarray(self._states[self.sources[0]][rows])

    def exchange(self, predicted: Vector | None) -> Vector:
        """Take the next round's step, and return the gradient by htilde_a. Without htilde_a, h_c stands in for it."""
        config, round_ = self._config, self._adam.steps
        rows = training.batch(config, self._train, round_)
        loss, gradient, difference = self.gradient(rows, self.next_states(rows) if predicted is None else predicted)
        self.weights = self._adam.step(self.weights, gradient)
        self.losses.append(loss)
        difference = training.noisy(config, Purpose.GRADIENT_NOISE, difference, self.sources[0], round_)
        return (1 - config.anchor) * 2 * difference / difference.size

    def gradient(self, rows: Rows, predicted: Vector) -> tuple[float, Weights, Vector]:
        """The loss, its gradient by the weights with their decay, and htilde_a - htilde_s.

        The loss is (1 - anchor) MSE(htilde_s, htilde_a) + anchor MSE(htilde_s, h_c).
        """
        anchor, count, states = self._config.anchor, len(self.sources), self.inputs(rows)
        fwd = attention.forward(self.weights, states)
        to_client, to_filter = fwd.prediction - predicted, fwd.prediction - self.next_states(rows)
        loss = (1 - anchor) * np.mean(to_client**2) + anchor * np.mean(to_filter**2)
        upstream = 2 * ((1 - anchor) * to_client + anchor * to_filter) / predicted.size
        gradient = attention.gradient(self.weights, states, fwd, upstream)
        # On W / count and on count a, which are what act on a state.
        decay = 2 * self._config.server_decay / self.sizes[0]
        gradient["W"][1:] += decay * self.weights["W"][1:] / count**2
        for name in "ab":
            gradient[name] += decay * self.weights[name] * count**2
        return float(loss), gradient, -to_client


class Server:
    """It takes one call at a time."""

    def __init__(self, config: CouplingConfig, timeline: Timeline, names: Sequence[str]) -> None:
        self.config, self.timeline, self.names, self._sources = config, timeline, names, source_lists(config, names)
        self.states: dict[int, Vector] = {}
        self.heads: dict[int, Head] = {}
        self._without_feedback: dict[int, Head] = {}
        self.accounts: dict[int, Account] = {}
        self._begun = False
        self.bytes_in, self.bytes_out = [0] * len(names), [0] * len(names)

    def introduce(self, client: int, states: Vector) -> None:
        """Take a client's h_c. If it has sent them before, it has restarted, and its head starts again too."""
        rows = len(self.timeline.follows)
        if not (len(states) == rows and 1 <= states.shape[1] <= MAX_LATENTS):
            raise InputError(f"the states of client {self.names[client]} are not {rows:,} rows of 1 to {MAX_LATENTS}")
        if self._begun and not np.array_equal(states, self.states[client]):
            raise InputError(
                f"client {self.names[client]} is back with other states than those that the others have learnt from; "
                "restore its file and its keys, or start the server again"
            )
        self._check_size(client, states, _LARGEST)
        self._check_size(client, states[: self.timeline.split], _LARGEST_IN_TRAINING)
        self.states[client] = states
        self.heads.pop(client, None)
        self.accounts.pop(client, None)
        self.bytes_in[client], self.bytes_out[client] = states.nbytes, 0

    def exchange(self, client: int, round_: int, predicted: Vector) -> Vector:
        """One round of one client: its htilde_a for the gradient by it."""
        config, count = self.config, len(self._sources)
        if len(self.states) < count:
            raise InputError(f"client {self.names[client]} must wait until all have sent their states")
        if client not in self.heads:
            given = self._sources[client], [self.states[n] for n in range(count)], self.timeline
            self.heads[client], self._begun = Head(config, *given), True
            self._without_feedback[client] = Head(config.model_copy(update={"anchor": 1.0}), *given)
        head = self.heads[client]
        shape = (min(config.batch, head.train_rows), head.sizes[0])
        if (round_, predicted.shape) != (len(head.losses), shape) or round_ >= config.rounds:
            raise InputError(f"client {self.names[client]} owes round {len(head.losses)}, of shape {shape}")
        self._check_size(client, predicted, _LARGEST)
        returned = head.exchange(predicted)
        self._without_feedback[client].exchange(None)
        self.bytes_in[client] += predicted.nbytes
        self.bytes_out[client] += returned.nbytes
        return returned

    def predictions(self, client: int) -> Vector:
        """htilde_s on the held-out rows, and beside it that of a head which had no feedback."""
        self._check_trained(client)
        heads = self.heads[client], self._without_feedback[client]
        return np.hstack([head.predictions(self.timeline.held_out) for head in heads])

    def report(self, client: int, account: Account) -> None:
        self._check_trained(client)
        if len(account.errors) != len(MODELS) - 1 or not all(0 <= error < _LARGEST**2 for error in account.errors):
            raise InputError(f"client {self.names[client]} owes {len(MODELS) - 1} errors, finite and not below 0")
        if not (1 <= len(account.columns) <= MAX_COLUMNS and re.fullmatch("[0-9a-f]{64}", account.sha256)):
            raise InputError(
                f"client {self.names[client]} owes the names of 1 to {MAX_COLUMNS:,} columns, and a SHA-256"
            )
        self.accounts[client] = account

    def _check_trained(self, client: int) -> None:
        if client not in self.heads or len(self.heads[client].losses) < self.config.rounds:
            raise InputError(f"client {self.names[client]} has not played all its rounds")

    def _check_size(self, client: int, message: Vector, largest: float) -> None:
        if not (np.abs(message) < largest).all():
            raise InputError(
                f"client {self.names[client]} sent a value that is not finite, or is over {largest:g}; "
                "look for extreme values, check its estimator, or lower learning_rate"
            )
