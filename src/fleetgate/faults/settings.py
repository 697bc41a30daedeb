"""The config's `faults`."""

from collections.abc import Sequence
from typing import Annotated, Any, Literal, Self

from pydantic import Field, model_validator

from fleetgate.core.settings import Settings, key

Kind = Literal[
    "bad-sensor",
    "reckless",
    "lie",
    "scale",
    "sign-flip",
    "noise",
    "replay",
    "push",
    "alie",
    "ipm",
    "min-max",
    "backdoor",
    "nan",
    "silent",
]
COLLUDING: tuple[Kind, ...] = ("alie", "ipm", "min-max")
# Of the kinds that have one.
STRENGTHS: dict[Kind, float] = {
    "bad-sensor": 30.0,
    "scale": 1000.0,
    "sign-flip": 8.0,
    "noise": 0.1,
    "push": 1.2,
    "alie": 1.5,
    "ipm": 8.0,
    "min-max": 1.0,
    "backdoor": 1.0,
}


class Fault(Settings):
    clients: list[Annotated[int, Field(ge=0)]] = Field(min_length=1, description="Their ids")
    kind: Kind = Field(description="What they do")
    strength: float | None = key(None, "How hard", ge=-1e12, le=1e12)

    @model_validator(mode="before")
    @classmethod
    def _usual_strength(cls, data: Any) -> Any:
        """It is filled in, so that a stored run says what was done."""
        if isinstance(data, dict) and isinstance(kind := data.get("kind"), str) and kind in STRENGTHS:
            return {"strength": STRENGTHS[kind]} | data
        return data

    @model_validator(mode="after")
    def _takes_a_strength(self) -> Self:
        if self.strength is not None and self.kind not in STRENGTHS:
            raise ValueError(f"the kind {self.kind} has no strength")
        return self


def faults_of(client: int, faults: Sequence[Fault]) -> dict[Kind, float]:
    """With their strengths, in the order in which they are listed."""
    return {fault.kind: fault.strength or 0.0 for fault in faults if client in fault.clients}


def check_faults(faults: Sequence[Fault], clients: int) -> None:
    seen: set[tuple[int, Kind]] = set()
    for fault in faults:
        for client in fault.clients:
            if client >= clients:
                raise ValueError(f"faults names client {client}, but the run has clients 0 to {clients - 1}")
            if (client, fault.kind) in seen:
                raise ValueError(f"faults gives client {client} the kind {fault.kind} twice")
            seen.add((client, fault.kind))
    for client, kind in sorted(seen):
        if kind in COLLUDING and (others := faults_of(client, faults).keys() - {kind, "lie"}):
            raise ValueError(f"{kind} replaces client {client}'s whole upload, so it cannot also have {min(others)}")
    if any(fault.kind in COLLUDING for fault in faults) and len({client for client, _ in seen}) == clients:
        raise ValueError("clients that collude work from the honest updates, so one client must have no fault")
