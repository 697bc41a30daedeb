"""What two peers must agree on. Any releases that agree on these work together."""

from typing import Protocol

import grpc

from fleetgate.federation.config import PROTOCOL_VERSION
from fleetgate.rpc.counters import CALLS_REFUSED
from fleetgate.scenarios.streams import GENERATOR_VERSION

# Adding a field does not change it.
WIRE_VERSION = 1


class Stamped(Protocol):
    wire_version: int
    protocol_version: int
    generator_version: int


def stamp(message: Stamped) -> None:
    message.wire_version, message.protocol_version = WIRE_VERSION, PROTOCOL_VERSION
    message.generator_version = GENERATOR_VERSION


def check(message: Stamped, context: grpc.ServicerContext) -> None:
    for what, theirs, ours in (
        ("wire", message.wire_version, WIRE_VERSION),
        ("protocol", message.protocol_version or 1, PROTOCOL_VERSION),
        ("generator", message.generator_version or 1, GENERATOR_VERSION),
    ):
        if theirs != ours:
            CALLS_REFUSED.labels("version").inc()
            context.abort(
                grpc.StatusCode.FAILED_PRECONDITION,
                f"{what} version {theirs} was offered; this end has {ours}. Upgrade the older of the two",
            )
