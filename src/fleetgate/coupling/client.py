"""A client: a frozen filter, and the augmentation that it learns. Its observations stay in this object."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from fleetgate.core.arrays import Vector
from fleetgate.core.errors import InputError
from fleetgate.coupling import training
from fleetgate.coupling.attention import Weights
from fleetgate.coupling.ekf import filtered
from fleetgate.coupling.estimators import estimator_of
from fleetgate.coupling.problem import ClientData, Rows, Scaling, carried_forward
from fleetgate.coupling.training import Adam, Purpose


class Prediction(NamedTuple):
    """htilde_a at some rows, in standard units, and what its gradient needs."""

    rows: Rows
    states: Vector
    hidden: Vector
    jacobians: Vector  # of f


class Client:
    def __init__(self, data: ClientData) -> None:
        config, timeline, number, observed = data.config, data.timeline, data.number, data.observed
        self._config, self._number, self._train = config, number, timeline.train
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

    def train(self, exchange: Callable[[int, int, Vector], Vector]) -> None:
        """After its introduction. `exchange` is the server's, by a plain call or over gRPC."""
        for round_ in range(self._config.rounds):
            prediction, sent = self.predict_batch(round_)
            returned = exchange(self._number, round_, sent)
            self.weights = self._adam.step(self.weights, self.gradient(prediction, returned))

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
