"""A client: a frozen filter, and the augmentation that it learns. Its observations stay in this object."""

import hashlib
import json
from typing import NamedTuple, Protocol

import numpy as np

from fleetgate.core.arrays import Vector
from fleetgate.core.errors import InputError
from fleetgate.coupling import training
from fleetgate.coupling.attention import Weights
from fleetgate.coupling.ekf import filtered
from fleetgate.coupling.estimators import estimator_of, estimator_sha256
from fleetgate.coupling.problem import Account, ClientData, Rows, Scaling, carried_forward
from fleetgate.coupling.training import Adam, Purpose


class Prediction(NamedTuple):
    """htilde_a at some rows, in standard units, and what its gradient needs."""

    rows: Rows
    states: Vector
    hidden: Vector
    jacobians: Vector  # of f


def held_out_error(name: str, expected: Vector, y: Vector) -> float:
    if not np.isfinite(error := float(np.nanmean((expected - y) ** 2))):
        raise InputError(f"the held-out error of client {name} is not finite; look for extreme values")
    return error


def _checked(answer: Vector, *shape: int) -> Vector:
    if answer.shape != shape:
        raise InputError(f"the server's answer has the shape {answer.shape}, and not {shape}")
    return answer


class Hub(Protocol):
    """The server, by a plain call or over gRPC."""

    def introduce(self, client: int, states: Vector) -> None: ...

    def exchange(self, client: int, round_: int, predicted: Vector) -> Vector: ...

    def predictions(self, client: int) -> Vector: ...

    def report(self, client: int, account: Account) -> None: ...


class Client:
    def __init__(self, data: ClientData) -> None:
        config, timeline, number, observed = data.config, data.timeline, data.number, data.observed
        self._data, self._config, self._number, self._train = data, config, number, timeline.train
        self._estimator = estimator_of(data)
        self._y_scaling = Scaling.of(observed.values[: timeline.split])
        self.y = self._y_scaling.standard(observed.values)
        self._inputs = carried_forward(self.y)
        states = filtered(self._estimator, observed.values, timeline.follows)
        if not np.isfinite(states).all():
            row = np.isfinite(states).all(axis=1).argmin()
            raise InputError(f"the filter of client {observed.name} is not finite from its sample {row + 1} on")
        self._scaling = Scaling.of(states[: timeline.split])
        self.states = self._scaling.standard(states)

        columns, size = self.y.shape[1], states.shape[1]
        drawn = training.normal(config, Purpose.CLIENT_WEIGHTS, (columns, config.hidden), number)
        # Delta starts at 0, so the client starts as its fixed estimator.
        self.weights: Weights = {"hidden": drawn / np.sqrt(columns), "hidden_bias": np.zeros(config.hidden)}
        self.weights |= {"output": np.zeros((config.hidden, size)), "output_bias": np.zeros(size)}
        self._adam = Adam(config, self.weights)

    def introduction(self) -> Vector:
        """h_c at every row, as it is sent."""
        return training.noisy(self._config, Purpose.STATE_NOISE, self.states, self._number)

    def introduce(self, server: Hub) -> None:
        server.introduce(self._number, self.introduction())

    def train(self, server: Hub) -> Weights:
        """Once all clients are introduced. It ends by telling the server its errors."""
        for round_ in range(self._config.rounds):
            prediction, sent = self.predict_batch(round_)
            returned = _checked(server.exchange(self._number, round_, sent), *sent.shape)
            self.weights = self._adam.step(self.weights, self.gradient(prediction, returned))
        server.report(self._number, self._account(server.predictions(self._number)))
        return self.weights

    def _account(self, served: Vector) -> Account:
        """Each error is the mean squared one of a one-step prediction, in standardised columns."""
        config, observed, rows = self._config, self._data.observed, self._data.timeline.held_out
        both = np.hsplit(_checked(served, len(rows), 2 * self.states.shape[1]), 2)
        states = [self.predict(rows, augmented=False).states, self.predict(rows).states, *both]
        errors = [held_out_error(observed.name, self.expected(each), self.y[rows]) for each in states]
        keys = json.dumps([config.estimator, estimator_sha256(config, self._data.folders), config.latents])
        sha256 = hashlib.sha256(keys.encode() + observed.as_bytes()).hexdigest()
        return Account(observed.columns, errors, config.estimator, sha256)

    def predict_batch(self, round_: int) -> tuple[Prediction, Vector]:
        """This round's prediction, and its states as they are sent."""
        prediction = self.predict(training.batch(self._config, self._train, round_))
        sent = training.noisy(self._config, Purpose.PREDICTION_NOISE, prediction.states, self._number, round_)
        return prediction, sent

    def predict(self, rows: Rows, augmented: bool = True) -> Prediction:
        """htilde_a(t) = f(h_a(t - 1)), where h_a(t) = h_c(t) + Delta(y(t - 1))."""
        weights, scaling = self.weights, self._scaling
        hidden = np.tanh(self._inputs[rows - 2] @ weights["hidden"] + weights["hidden_bias"])
        delta = hidden @ weights["output"] + weights["output_bias"]
        states = self.states[rows - 1] + delta if augmented else self.states[rows - 1]
        predicted, jacobians = self._estimator.dynamics(scaling.restored(states))
        return Prediction(
            rows, scaling.standard(predicted), hidden, jacobians * scaling.spread / scaling.spread[:, None]
        )

    def expected(self, states: Vector) -> Vector:
        """The standardised observations that these states stand for."""
        return self._y_scaling.standard(self._estimator.observation(self._scaling.restored(states))[0])

    def gradient(self, prediction: Prediction, returned: Vector) -> Weights:
        """The gradient by its weights of MSE(g(htilde_a), y) + weight decay + the server's loss.

        `returned` is the gradient of the server's loss by htilde_a.
        """
        rows, weights, hidden = prediction.rows, self.weights, prediction.hidden
        expected, g_jacobians = self._estimator.observation(self._scaling.restored(prediction.states))
        errors = np.nan_to_num(self._y_scaling.standard(expected) - self.y[rows])
        by_y = 2 * errors / errors.size / self._y_scaling.spread
        by_prediction = np.einsum("tc,tci->ti", by_y, g_jacobians) * self._scaling.spread + returned
        by_delta = np.einsum("ti,tij->tj", by_prediction, prediction.jacobians)
        by_hidden = by_delta @ weights["output"].T * (1 - hidden**2)
        decay = 2 * self._config.client_decay
        return {
            "hidden": self._inputs[rows - 2].T @ by_hidden + decay * weights["hidden"],
            "hidden_bias": by_hidden.sum(axis=0),
            "output": hidden.T @ by_delta + decay * weights["output"],
            "output_bias": by_delta.sum(axis=0),
        }
