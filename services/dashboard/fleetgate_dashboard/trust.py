"""The route for whom a run does not trust, whom it went without, and what it keeps private."""

from collections import Counter

from fastapi import APIRouter
from pydantic import Field

from fleetgate.aggregate.suspicion import Ground
from fleetgate.core.terminal import one_line
from fleetgate.faults.settings import Fault
from fleetgate.federation.interfaces import Cause
from fleetgate.federation.trust_report import trust_report
from fleetgate.report.trust import client_words, clients_words, privacy_words, suspect_words
from fleetgate.report.wording import counted
from fleetgate.store.records import Row
from fleetgate_dashboard.routing import Shape, TheRun

router = APIRouter(tags=["clients"])


class Suspect(Shape):
    client: int
    round: int = Field(description="That first named it")
    words: str = Field(description="The evidence")


class Accusation(Shape):
    client: int
    ground: Ground
    round: int
    measures: dict[str, float]


class LeftOut(Shape):
    client: int
    cause: Cause
    rounds: int
    first_detail: str


class Barred(Shape):
    client: int
    rounds_done: int = Field(description="When it was barred")
    reason: str
    by: str | None
    at: str


class Budget(Shape):
    epsilon: float = Field(description="Spent so far")
    target_epsilon: float
    delta: float
    noise_multiplier: float
    sums: int
    clip: float


class Trust(Shape):
    faults: list[Fault]
    defended: bool = Field(description="If not, no client is ever named a suspect")
    suspects: list[Suspect]
    accusations: list[Accusation]
    left_out: list[LeftOut]
    barred: list[Barred]
    secure_aggregation: bool
    privacy: Budget | None
    rounds_without_step: dict[str, int] = Field(description="By flag")
    absence_words: list[str] = Field(description="Who was left out, is barred or dropped out, and why")
    privacy_words: list[str]


def suspects(accusations: list[Row]) -> list[Suspect]:
    first = {each["client"]: each["round"] for each in reversed(accusations)}
    return [Suspect(client=id_, round=first[id_], words=suspect_words(id_, accusations)) for id_ in sorted(first)]


def _dropout_words(rounds: list[Row]) -> list[str]:
    alike: dict[int, list[int]] = {}
    for client, times in sorted(Counter(client for row in rounds for client in row.get("dropped_out", ())).items()):
        alike.setdefault(times, []).append(client)
    return [
        f"Dropped out of the sum in {counted(times, 'round')}, since no masked update came: {clients_words(clients)}."
        for times, clients in alike.items()
    ]


@router.get("/runs/{run}/trust")
def get_trust(run: TheRun) -> Trust:
    """Faults, suspects, absences and privacy, with the sentences of `fleetgate show`."""
    rounds = run.summaries()
    report = trust_report(run.store, rounds, run.config)
    absences = client_words(report | {"faults": [], "suspects": []}) + _dropout_words(rounds)
    report["suspects"] = suspects(report["accusations"])
    return Trust(
        **report,
        absence_words=list(map(one_line, absences)),
        privacy_words=privacy_words(report, run.config.parent is not None),
    )
