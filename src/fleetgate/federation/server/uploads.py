"""From what a client sends to what the server may use: an update that has passed the checks, and plain telemetry."""

import math
import re
from collections.abc import Mapping

from fleetgate.aggregate.bounds import CHANNELS
from fleetgate.aggregate.check import CheckError, Expected, Update
from fleetgate.core.errors import InputError
from fleetgate.core.tensors import Tensors
from fleetgate.federation.config import RunConfig
from fleetgate.federation.interfaces import Upload, UploadRefusedError
from fleetgate.policy.model import decode_tensors
from fleetgate.store.columns import CLIENT_CONTEXT_COLUMNS, CLIENT_DECISION_COLUMNS, CLIENT_DEFENCE_COLUMNS

_HEADER_ALLOWANCE = 16 * 2**10
_MAX_TELEMETRY_VALUES = 64


def size_limit(parameters: Tensors) -> int:
    return sum(array.nbytes for array in parameters.values()) + _HEADER_ALLOWANCE


def checked(upload: Upload, config: RunConfig, start: Tensors, difficulty: float | None) -> Update:
    """`difficulty` is None for a site's own scenario."""
    task, privacy = config.build_task(), config.privacy
    due = {} if privacy.secure_aggregation else start  # there, the parameters come later, and masked
    expected = Expected(due, config.scoring.episodes, task.has_violations, difficulty, task.generic_cost)
    limit = size_limit(expected.start)
    if len(upload.parameters) > limit:
        raise UploadRefusedError("oversized", f"the parameters exceed {limit:,} bytes")
    try:
        parameters = decode_tensors(upload.parameters)
    except InputError as error:
        raise UploadRefusedError("misshapen", f"{error!s:.300}") from None
    rates = zip(CHANNELS, (upload.sr, upload.cr, upload.v), strict=True)
    update = Update(parameters, {channel: rate for channel, rate in rates if rate is not None}, upload.d)
    if privacy.noisy:  # whatever a client sent of these would lie outside the budget
        update = Update(parameters, {}, 0.0)
    try:
        for check in config.find_arm().checks:
            update = check(update, expected)
    except CheckError as error:
        raise UploadRefusedError(error.fault, str(error)) from None
    return update


def plain_telemetry(values: Mapping[str, float]) -> dict[str, float]:
    """The finite values whose names are plain, and cannot pass for the server's own columns."""
    return {
        name: float(values[name])
        for name in sorted(values)[:_MAX_TELEMETRY_VALUES]
        if re.fullmatch(r"[a-z][a-z0-9_]{0,39}", name)
        and name not in CLIENT_DECISION_COLUMNS + CLIENT_CONTEXT_COLUMNS + CLIENT_DEFENCE_COLUMNS
        and math.isfinite(values[name])
    }
