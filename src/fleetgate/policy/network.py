"""The description of a model's networks. Parameter shapes, every forward and backward pass, and ONNX follow from it."""

from collections.abc import Callable, Mapping, Sequence
from itertools import pairwise
from typing import Annotated, Literal, NamedTuple, Self

import numpy as np
from pydantic import Field, field_validator, model_validator

from fleetgate.core.arrays import Array
from fleetgate.core.settings import Settings
from fleetgate.policy import features
from fleetgate.policy.history import MAX_STEPS, PER_STEP
from fleetgate.scenarios import observation

NETWORKS = ("actor", "reward_critic", "cost_critic")
# So that a small file cannot ask for a huge compiled network.
MAX_DEPTH, MAX_WIDTH = 16, 4096

Shapes = dict[str, tuple[int, ...]]
Widths = Annotated[
    tuple[Annotated[int, Field(ge=1, le=MAX_WIDTH)], ...],
    Field(min_length=1, max_length=MAX_DEPTH, strict=False, fail_fast=True),
]


class Activation(NamedTuple):
    function: Callable[[Array], Array]
    onnx_operator: str


# Named as in `torch.nn.functional`. A new one also needs its compiled value and slope, in `activations`.
ACTIVATIONS = {
    "tanh": Activation(np.tanh, "Tanh"),
    "relu": Activation(lambda x: np.maximum(x, 0), "Relu"),
}


class Layer(NamedTuple):
    """x W^T + b. `weight` names W, of shape (outputs, inputs), and `bias` names b."""

    weight: str
    bias: str
    inputs: int
    outputs: int


class Network(Settings):
    """The actor and the two critics are perceptrons with these hidden layers, and share no parameter.

    The actor gives the mean of a Gaussian over the actions, and each critic one value.
    """

    input_size: int = Field(ge=1)
    hidden: Widths
    activation: str
    action_size: int = Field(ge=1)
    reward_hidden: Widths | None = None  # the reward critic's, where they differ
    features: Literal["conflicts"] | None = None  # what the inputs are, if not the observation itself
    history: int | None = Field(default=None, ge=1, le=MAX_STEPS)  # steps of it, which follow the features

    @field_validator("activation")
    @classmethod
    def _is_known(cls, name: str) -> str:
        if name not in ACTIVATIONS:
            raise ValueError(f"should be one of {', '.join(ACTIVATIONS)}")
        return name

    @model_validator(mode="after")
    def _takes_its_features(self) -> Self:
        if self.history and not self.features:
            raise ValueError("a history goes with the conflict features")
        if self.features and (size := self.input_size - self.history_size) != features.SIZE:
            raise ValueError(f"the conflict features are {features.SIZE} inputs, not {size}")
        return self

    @classmethod
    def standard(cls, input_size: int, width: int, action_size: int) -> Self:
        """The method's: two tanh layers of one width."""
        return cls(input_size=input_size, hidden=(width, width), activation="tanh", action_size=action_size)

    @classmethod
    def relu(cls, input_size: int, hidden: Sequence[int], reward_hidden: Sequence[int], action_size: int) -> Self:
        return cls(
            input_size=input_size,
            hidden=tuple(hidden),
            reward_hidden=tuple(reward_hidden),
            activation="relu",
            action_size=action_size,
        )

    @property
    def is_standard(self) -> bool:
        return self == self.standard(self.input_size, self.hidden[0], self.action_size)

    @property
    def observation_size(self) -> int:
        return observation.SIZE if self.features else self.input_size

    @property
    def history_size(self) -> int:
        return (self.history or 0) * PER_STEP

    def description(self) -> dict[str, object]:
        """As a model file has it."""
        return self.model_dump(exclude_none=True)

    def layers(self, name: str) -> list[Layer]:
        """Of one of NETWORKS. The activation follows each but the last."""
        hidden = self.reward_hidden if name == "reward_critic" and self.reward_hidden else self.hidden
        sizes = (self.input_size, *hidden, self.action_size if name == "actor" else 1)
        return [Layer(f"{name}.{i}.weight", f"{name}.{i}.bias", *pair) for i, pair in enumerate(pairwise(sizes))]

    def parameter_shapes(self) -> Shapes:
        shapes: Shapes = {}
        for name in NETWORKS:
            for layer in self.layers(name):
                shapes[layer.weight] = (layer.outputs, layer.inputs)
                shapes[layer.bias] = (layer.outputs,)
        return shapes | {"log_std": (self.action_size,)}

    def forward(self, name: str, parameters: Mapping[str, Array], x: Array) -> Array:
        """From scaled inputs (..., input_size) to (..., outputs)."""
        *hidden, output = self.layers(name)
        for layer in hidden:
            x = ACTIVATIONS[self.activation].function(x @ parameters[layer.weight].T + parameters[layer.bias])
        return x @ parameters[output.weight].T + parameters[output.bias]
