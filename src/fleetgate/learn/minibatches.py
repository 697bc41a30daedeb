"""The order in which an update visits a batch."""

from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from fleetgate.scenarios import draws

Epoch = NDArray[np.intp]  # row numbers, one minibatch to a row


def epochs(seed: int, rows: int, size: int, steps: int, first_epoch: int = 0) -> Iterator[Epoch]:
    """`steps` minibatches in all, reshuffled for each epoch. An epoch's leftover rows are skipped."""
    size = min(size, rows)
    for epoch, done in enumerate(range(0, steps, rows // size), first_epoch):
        order = draws.permutation(seed, draws.Component.MINIBATCH, rows, entity=epoch)
        yield order[: rows - rows % size].reshape(-1, size)[: steps - done]
