"""An estimator of your own: `fleetgate coupling fit TABLE --set estimator=own_estimator:level`."""

import numpy as np
from numpy.typing import NDArray

Array = NDArray[np.float64]


class Level:
    """One state, which falls back towards its usual value and which every column measures."""

    def __init__(self, training: Array) -> None:
        self.initial_state = np.array([np.nanmean(training)])
        self.initial_covariance = np.array([[np.nanvar(training)]])
        self.process_noise = 0.36 * self.initial_covariance
        self.sensor_noise = 0.01 * np.nanvar(training, axis=0)

    def dynamics(self, states: Array) -> tuple[Array, Array]:
        return self.initial_state + 0.8 * (states - self.initial_state), np.full((len(states), 1, 1), 0.8)

    def observation(self, states: Array) -> tuple[Array, Array]:
        columns = len(self.sensor_noise)
        return states.repeat(columns, axis=1), np.ones((len(states), columns, 1))


def level(client: str, columns: list[str], training: Array) -> Level | None:
    return Level(training) if len(columns) == 1 else None
