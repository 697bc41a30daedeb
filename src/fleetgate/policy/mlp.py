"""One of a model's networks as one matrix, and its compiled forward pass over the inputs that are not zero."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from fleetgate.core import simd
from fleetgate.core.arrays import Array, Record, Records, record
from fleetgate.core.jit import helper, inlined, kernel
from fleetgate.core.simd import LANES, WIDE, Vector
from fleetgate.policy import activations, compiled_features
from fleetgate.policy.model import Model, Parameters
from fleetgate.policy.network import Network

Indices = NDArray[np.int32]
# A hidden layer has a row of weights for each of its inputs, from `first_row` on, and then the row of its bias.
# Its `width` is padded to a multiple of WIDE, with units whose weights are zero.
HIDDEN_LAYER = record(ints="first_row bias_row width")


class Mlp(NamedTuple):
    matrix: Array
    layers: Records  # of HIDDEN_LAYER
    activation: int  # one of `activations.CODES`
    # After the hidden layers: a row of weights for each output, a row for their biases, and one for log sigma.
    output_row: int
    output_bias_row: int
    log_std_row: int
    active: Indices  # scratch space, for the rows of a layer's inputs that are not 0

    @property
    def outputs(self) -> int:
        return self.output_bias_row - self.output_row


class SparseInputs(NamedTuple):
    """Scaled observations. Observation i has the entries from starts[i] to starts[i + 1].

    Its first `dense` inputs are always listed, and the rest only where they are not zero.
    """

    starts: NDArray[np.int64]
    columns: Indices
    values: Array
    dense: int


def _padded(units: int) -> int:
    return -(-units // WIDE) * WIDE


def views(mlp: Mlp, network: Network, name: str) -> Parameters:
    """Parts of the matrix, named and shaped as in a model file."""
    *hidden, output = network.layers(name)
    parts = {}
    for layer, (first_row, bias_row, _) in zip(hidden, mlp.layers.tolist(), strict=True):
        parts[layer.weight] = mlp.matrix[first_row : first_row + layer.inputs, : layer.outputs].T
        parts[layer.bias] = mlp.matrix[bias_row, : layer.outputs]
    parts[output.weight] = mlp.matrix[mlp.output_row : mlp.output_bias_row, : output.inputs]
    parts[output.bias] = mlp.matrix[mlp.output_bias_row, : output.outputs]
    if name == "actor":
        parts["log_std"] = mlp.matrix[mlp.log_std_row, : output.outputs]
    return parts


def pack(model: Model, name: str) -> Mlp:
    network = model.network
    *widths, outputs = (layer.outputs for layer in network.layers(name))
    layers, row, inputs = [], 0, network.input_size
    for width in map(_padded, widths):
        layers.append((row, row + inputs, width))
        row, inputs = row + inputs + 1, width
    mlp = Mlp(
        matrix=simd.aligned_zeros(row + outputs + 2, _padded(max(*widths, outputs))),
        layers=np.array(layers, HIDDEN_LAYER),
        activation=activations.CODES[network.activation],
        output_row=row,
        output_bias_row=row + outputs,
        log_std_row=row + outputs + 1,
        active=np.zeros(_padded(max(widths)), np.int32),
    )
    for key, view in views(mlp, network, name).items():
        view[...] = model.parameters[key]
    return mlp


def unpack(mlp: Mlp, network: Network, name: str) -> Parameters:
    return {key: view.copy() for key, view in views(mlp, network, name).items()}


def hidden_units(mlp: Mlp) -> Array:
    """Scratch space for one observation: a row for each hidden layer."""
    return simd.aligned_zeros(len(mlp.layers), mlp.matrix.shape[1])


@inlined
def add_rows(total: Vector, matrix: Array, first: int, column: int, weights: Array) -> Vector:
    """Add a weighted sum of consecutive rows, on WIDE columns."""
    for i in range(len(weights)):
        total = simd.multiply_add(weights[i], simd.load_wide(matrix, (first + i, column)), total)
    return total


@inlined
def add_picked_rows(total: Vector, matrix: Array, rows: Indices, column: int, weights: Array) -> Vector:
    for i in range(len(weights)):
        total = simd.multiply_add(weights[i], simd.load_wide(matrix, (np.uint32(rows[i]), column)), total)
    return total


@inlined
def first_layer(mlp: Mlp, columns: Indices, values: Array, units: Array) -> None:
    bias_row, width = mlp.layers[0].bias_row, mlp.layers[0].width
    for unit in range(0, width, WIDE):
        bias = simd.load_wide(mlp.matrix, (bias_row, unit))
        simd.store(units, unit, add_picked_rows(bias, mlp.matrix, columns, unit, values))
    activations.activate(mlp.activation, units, width)


@inlined
def later_layer(mlp: Mlp, layer: Record, below: Array, units: Array) -> None:
    first_row, bias_row, width = layer.first_row, layer.bias_row, layer.width
    for unit in range(0, width, WIDE):
        bias = simd.load_wide(mlp.matrix, (bias_row, unit))
        simd.store(units, unit, add_rows(bias, mlp.matrix, first_row, unit, below[: bias_row - first_row]))
    activations.activate(mlp.activation, units, width)


@inlined
def _sparse_layer(mlp: Mlp, layer: Record, below: Array, units: Array, rows: Indices) -> None:
    """As `later_layer`, but it skips the units below that are 0, as most of ReLU's are. It overwrites them."""
    count = 0
    for unit in range(layer.bias_row - layer.first_row):
        value = below[unit]
        rows[np.uintp(count)], below[np.uintp(count)] = layer.first_row + unit, value
        count += value != 0
    for unit in range(0, layer.width, WIDE):
        bias = simd.load_wide(mlp.matrix, (layer.bias_row, unit))
        simd.store(units, unit, add_picked_rows(bias, mlp.matrix, rows, unit, below[:count]))
    activations.activate(mlp.activation, units, layer.width)


@inlined
def output_layer(mlp: Mlp, below: Array, outputs: Array) -> None:
    width = mlp.layers[-1].width
    for output in range(len(outputs)):
        products = simd.filled_wide(0.0)
        for unit in range(0, width, WIDE):
            weights = simd.load_wide(mlp.matrix, (mlp.output_row + output, unit))
            products = simd.multiply_add(weights, simd.load_wide(below, unit), products)
        outputs[output] = simd.total(products) + mlp.matrix[mlp.output_bias_row, output]


@helper
def forward(mlp: Mlp, columns: Indices, values: Array, hidden: Array, outputs: Array) -> None:
    """Of one observation. `hidden` comes from `hidden_units`."""
    first_layer(mlp, columns, values, hidden[0])
    for i in range(1, len(mlp.layers)):
        if mlp.activation == activations.RELU:
            _sparse_layer(mlp, mlp.layers[i], hidden[i - 1], hidden[i], mlp.active)
        else:
            later_layer(mlp, mlp.layers[i], hidden[i - 1], hidden[i])
    output_layer(mlp, hidden[-1], outputs)


def dense_inputs(model: Model) -> int:
    """How many inputs come before the last run with one scaling, such as a lidar's. Only speed depends on it."""
    other = np.flatnonzero((model.offset != model.offset[-1]) | (model.scale != model.scale[-1]))
    return int(other[-1]) + 1 if len(other) else 0


@helper
def gather(observation: Array, offset: Array, scale: Array, dense: int, columns: Indices, values: Array) -> int:
    """List one observation's entries, and return how many there are."""
    size = len(observation)
    count = dense + (size - dense) % LANES
    for i in range(count):
        columns[i], values[i] = i, (observation[i] - offset[i]) * scale[i]
    for start in range(count, size, LANES):
        if simd.any_nonzero(simd.load(observation, start) - simd.load(offset, start)):
            for lane in range(LANES):
                column = np.uintp(start + lane)
                value = (observation[column] - offset[column]) * scale[column]
                # Always written, and kept only if it counts: a branch here would be guessed wrong too often.
                columns[np.uintp(count)], values[np.uintp(count)] = column, value
                count += value != 0
    return count


@kernel
def _gather_all(observations: Array, offset: Array, scale: Array, inputs: SparseInputs) -> None:
    for i in range(len(observations)):
        start = inputs.starts[i]
        inputs.starts[i + 1] = start + gather(
            observations[i], offset, scale, inputs.dense, inputs.columns[start:], inputs.values[start:]
        )


def unscaled_inputs(model: Model, observations: Array) -> Array:
    if not model.network.features:
        return observations
    rows, history = np.hsplit(observations, [model.network.observation_size])
    return np.hstack([compiled_features.features(rows), history])


def sparse_inputs(model: Model, observations: Array) -> SparseInputs:
    observations = unscaled_inputs(model, observations)
    inputs = SparseInputs(
        np.zeros(len(observations) + 1, np.int64),
        np.empty(observations.size, np.int32),
        np.empty(observations.size, np.float32),
        dense_inputs(model),
    )
    _gather_all(np.ascontiguousarray(observations, np.float32), model.offset, model.scale, inputs)
    return inputs


@kernel
def _forward_all(mlp: Mlp, inputs: SparseInputs, hidden: Array, outputs: Array) -> None:
    for i in range(len(outputs)):
        start, stop = inputs.starts[i], inputs.starts[i + 1]
        forward(mlp, inputs.columns[start:stop], inputs.values[start:stop], hidden, outputs[i])


def predict(mlp: Mlp, inputs: SparseInputs) -> Array:
    outputs = np.empty((len(inputs.starts) - 1, mlp.outputs), np.float32)
    _forward_all(mlp, inputs, hidden_units(mlp), outputs)
    return outputs
