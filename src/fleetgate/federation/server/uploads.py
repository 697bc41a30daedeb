"""From an upload's bytes to an update that has passed the arm's checks."""

from fleetgate.aggregate.bounds import CHANNELS
from fleetgate.aggregate.check import CheckError, Expected, Update
from fleetgate.core.errors import InputError
from fleetgate.core.tensors import Tensors
from fleetgate.federation.config import RunConfig
from fleetgate.federation.interfaces import Upload, UploadRefusedError
from fleetgate.policy.model import decode_tensors

_HEADER_ALLOWANCE = 16 * 2**10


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
