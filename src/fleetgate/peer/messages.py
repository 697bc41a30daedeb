"""What peers and the coordinator tell each other. Only an Offer holds a model, and it goes from peer to peer."""

from typing import Annotated, Literal, NamedTuple

from pydantic import Field

from fleetgate.core.environment import Machine
from fleetgate.core.settings import Settings
from fleetgate.peer.config import MAX_SERVERS
from fleetgate.scenarios.streams import MAX_ROUNDS

Share = Annotated[float, Field(ge=0, le=1)]
ServerId = Annotated[int, Field(ge=0, lt=MAX_SERVERS)]
Round = Annotated[int, Field(ge=0, lt=MAX_ROUNDS)]
Sha256 = Annotated[str, Field(pattern=r"^[0-9a-f]{64}$")]
Fate = Literal["mixed", "away", "non-finite", "malformed"]


class Offer(NamedTuple):
    """A server's model after a round's training."""

    parameters: bytes  # safetensors
    samples: int


class Receipt(Settings):
    """What became of one model at a server: a neighbour's, or its own."""

    sender: ServerId
    fate: Fate
    importance: Annotated[float, Field(ge=0)] | None = None
    weight: Share = 0.0
    drift_ratio: Annotated[float, Field(ge=0)] | None = None  # to the median voice's, if there were enough to tell
    kept: Share | None = None  # of its distance, by the checks


class Report(Settings):
    """A server's round, in scalars."""

    server: ServerId
    round: Round
    links_round: Round  # whose links it used: an earlier one while the coordinator is away
    from_round: Round | None = None  # whose model it started from; None for the initial model
    devices: Annotated[int, Field(ge=0)]
    samples: Annotated[int, Field(ge=0)]
    diverged: bool  # and so kept the model that it started from
    receipts: Annotated[list[Receipt], Field(max_length=MAX_SERVERS)]
    performance: Share
    gain: Annotated[float, Field(ge=-1, le=1)]
    test: Share | None = None  # in the last round
    test_c_ind: Share | None = None  # likewise, in driving
    model_sha256: Sha256


class CheckIn(NamedTuple):
    """A peer's heartbeat, which also brings reports that may not be recorded yet."""

    run_id: str
    server: int
    address: str
    round: int  # the first that it has not finished
    reports: list[Report]
    covers: range  # the rounds that `reports` is complete for; it skipped those without one
    machine: Machine | None = None


class CheckInReply(NamedTuple):
    """The coordinator's answer to a CheckIn."""

    run_id: str
    round: int  # the first that is not recorded
    senders: list[int] | None  # this peer's in that round; None until the servers have gathered
    addresses: dict[int, str]
    away: frozenset[int]
    recalled: bool = False  # it is to drop what it played from that round on
