"""A model's mean-action policy as an ONNX graph."""

import json
from typing import TYPE_CHECKING, Any

import numpy as np

from fleetgate.exporting.extras import require_extra
from fleetgate.policy import features, history
from fleetgate.policy.model import Model
from fleetgate.policy.network import ACTIVATIONS
from fleetgate.sim.own.layout import ACTION_RULE, OBSERVATION_RULE
from fleetgate.sim.own.outline import Layout

if TYPE_CHECKING:
    from onnx import ModelProto, NodeProto

FORMAT_VERSION = 1
# Old, so that old runtimes read it. A graph with features has the versions that ndonnx writes.
_OPSET, _IR_VERSION = 13, 7


def _layout_metadata(layout: Layout) -> dict[str, str]:
    return {
        "observation_layout": json.dumps(layout.observation, sort_keys=True),
        "observation_rule": OBSERVATION_RULE,
        "action_layout": json.dumps(layout.action, sort_keys=True),
        "action_rule": ACTION_RULE,
        "layout_of": "every scenario" if layout.same_in_every_scenario else "train/00",
    }


def _features_graph(observation_size: int) -> "ModelProto":
    """From `obs` to `features`, by running their definition on a symbolic array."""
    require_extra("ndonnx", "ONNX export of a model with features needs", "onnx")
    import ndonnx

    observations = ndonnx.argument(shape=("n", observation_size), dtype=ndonnx.float32)
    return ndonnx.build({"obs": observations}, {"features": features.compute(observations)})


def _remembering(size: int) -> tuple[list["NodeProto"], dict[str, Any]]:
    """From `obs`, `action` and `history` to `next_history`, with the constants that it needs."""
    from onnx import helper

    kept = np.arange(size - history.PER_STEP)
    return [
        helper.make_node("Gather", ["obs", "response_at"], ["response"], axis=1),
        helper.make_node("Mul", ["response", "response_gain"], ["gained"]),
        helper.make_node("Add", ["gained", "response_shift"], ["shifted"]),
        helper.make_node("Gather", ["history", "kept_at"], ["kept"], axis=1),
        helper.make_node("Concat", ["action", "shifted", "kept"], ["next_history"], axis=1),
    ], {
        "response_at": history.RESPONSE,
        "response_gain": history.GAIN,
        "response_shift": history.SHIFT,
        "kept_at": kept,
    }


def onnx_policy(model: Model, run_id: str, layout: Layout | None = None) -> bytes:
    """action = clip(actor((x - offset) * scale), -1, 1), where x is `obs` or its features, and then any `history`.

    One model and run always give the same bytes.
    """
    require_extra("onnx", "ONNX export needs")
    from onnx import TensorProto, checker, helper, numpy_helper

    constants = {"offset": model.offset, "scale": model.scale, "low": np.float32(-1), "high": np.float32(1)}
    constants |= {name: array for name, array in model.parameters.items() if name.startswith("actor.")}
    first = _features_graph(model.network.observation_size) if model.network.features else None
    remembered, read = model.network.history_size, "features" if first else "obs"
    inputs, outputs = {"obs": model.network.observation_size}, {"action": model.network.action_size}
    nodes = [
        *(first.graph.node if first else ()),
        *([helper.make_node("Concat", [read, "history"], ["with_history"], axis=1)] if remembered else ()),
        helper.make_node("Sub", ["with_history" if remembered else read, "offset"], ["centred"]),
        helper.make_node("Mul", ["centred", "scale"], ["x0"]),
    ]
    layers, operator = model.network.layers("actor"), ACTIVATIONS[model.network.activation].onnx_operator
    for i, layer in enumerate(layers):
        nodes.append(helper.make_node("Gemm", [f"x{i}", layer.weight, layer.bias], [f"z{i}"], transB=1))
        if i < len(layers) - 1:
            nodes.append(helper.make_node(operator, [f"z{i}"], [f"x{i + 1}"]))
    nodes.append(helper.make_node("Clip", [f"z{len(layers) - 1}", "low", "high"], ["action"]))
    if remembered:
        more, needed = _remembering(remembered)
        nodes, constants = nodes + more, constants | needed
        inputs["history"] = outputs["next_history"] = remembered

    graph = helper.make_graph(
        nodes,
        "policy",
        [helper.make_tensor_value_info(name, TensorProto.FLOAT, ["n", size]) for name, size in inputs.items()],
        [helper.make_tensor_value_info(name, TensorProto.FLOAT, ["n", size]) for name, size in outputs.items()],
        [numpy_helper.from_array(np.asarray(array), name) for name, array in sorted(constants.items())],
    )
    built = helper.make_model(
        graph,
        producer_name="fleetgate",
        ir_version=first.ir_version if first else _IR_VERSION,
        opset_imports=first.opset_import if first else [helper.make_opsetid("", _OPSET)],
    )
    about = {"format_version": str(FORMAT_VERSION), "task": model.task, "run_id": run_id, "model_sha256": model.sha256}
    helper.set_model_props(built, about | (_layout_metadata(layout) if layout else {}))
    checker.check_model(built, full_check=True)
    return bytes(built.SerializeToString(deterministic=True))


def opset(onnx: bytes) -> int:
    """The version of ONNX's operators that a runtime needs for this file."""
    from onnx import ModelProto

    (standard,) = ModelProto.FromString(onnx).opset_import
    return int(standard.version)
