"""Reading a Flower client's reply as an upload, and averaging such uploads."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from flwr.app import Array, ArrayRecord, Message, RecordDict
from numpy.typing import NDArray

from fleetgate.aggregate.average import weighted_average
from fleetgate.aggregate.bounds import Vector
from fleetgate.api.scores import scores
from fleetgate.errors import InputError
from fleetgate.sim.model import first_non_finite

CLIENT_ID = "client-id"
Arrays = dict[str, NDArray[Any]]


class Reply(NamedTuple):
    client: int
    arrays: Arrays
    scalars: dict[str, float]  # by the names of `Sgda.weigh`'s arguments
    share: float | None
    content: RecordDict


def as_numpy(record: ArrayRecord) -> Arrays:
    return {name: array.numpy() for name, array in record.items()}


def check_like(record: ArrayRecord, model: Arrays) -> Arrays:
    try:
        arrays = as_numpy(record)
    except (EOFError, TypeError, ValueError) as error:
        raise InputError(f"its arrays cannot be read: {error}") from None
    if strange := sorted(arrays.keys() ^ model.keys()):
        raise InputError(f"array {strange[0]!r} is {'missing' if strange[0] in model else 'not part of the model'}")
    for name, array in arrays.items():
        if array.shape != model[name].shape or array.dtype.kind not in "biuf":
            raise InputError(f"array {name!r} is {array.dtype} {array.shape}, not numbers of shape {model[name].shape}")
    return arrays


def read_reply(message: Message, model: Arrays, has_violations: bool, share_key: str) -> Reply:
    """Raises InputError, with the reason, for one that must not reach the model."""
    if message.has_error():
        raise InputError(f"its ClientApp failed: {message.error.reason}")
    content = message.content
    if (len(content.array_records), len(content.metric_records)) != (1, 1):
        raise InputError("it must hold one ArrayRecord and one MetricRecord")
    (record,), (metrics,) = content.array_records.values(), content.metric_records.values()
    if name := first_non_finite(arrays := check_like(record, model)):
        raise InputError(f"array {name!r} holds NaN or infinity")
    if "v" in metrics and not has_violations:
        raise InputError("it has v, and the fit grid has none")
    scalars = {name: _number(metrics, name) for name in ("d", "sr", "cr", *["v"] * has_violations, "episodes")}
    scores([scalars["d"]], scalars["sr"], scalars["cr"], scalars.get("v"), scalars["episodes"], confidence=0.5)
    share = _number(metrics, share_key) if share_key in metrics else None
    if share is not None and not 0 < share < np.inf:
        raise InputError(f"{share_key} is {share}, and must be above 0")
    if not isinstance(client := metrics.get(CLIENT_ID, message.metadata.src_node_id), int):
        raise InputError(f"{CLIENT_ID} must be a whole number")
    return Reply(client, arrays, scalars, share, content)


def _number(metrics: Mapping[str, Any], name: str) -> float:
    if not isinstance(value := metrics.get(name), int | float):
        raise InputError(f"its MetricRecord needs the number {name!r}")
    return value


def averaged(replies: Sequence[Reply], weights: Vector, model: Arrays) -> ArrayRecord:
    """In the model's order and types. Whole numbers, such as a batch norm's count, are rounded."""
    wide = [{name: reply.arrays[name].astype(np.float64) for name in model} for reply in replies]
    means = weighted_average(wide, weights)
    rounded = {name: mean if model[name].dtype.kind == "f" else np.rint(mean) for name, mean in means.items()}
    return ArrayRecord({name: Array(np.asarray(mean, model[name].dtype)) for name, mean in rounded.items()})
