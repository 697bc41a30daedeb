"""Config keys that govern how a run is operated."""

from typing import Annotated, Literal

from pydantic import Field

from fleetgate.core.settings import Settings, key


class OperationSettings(Settings):
    """How the run is operated. These are no part of its id, and `resume --set` may change them."""

    round_deadline: float = key(21600.0, "Seconds to wait for a round's uploads before the run fails", gt=0, le=1e8)
    evaluator_deadline: float = key(300.0, "Seconds to wait for an evaluator that cannot be reached", gt=0, le=1e8)
    worker_deadline: float = key(
        1800.0, "Seconds in which a worker must finish an episode or an iteration, or be replaced", gt=0, le=1e8
    )
    client_failures: int = key(3, "Failed or refused tries by one client in a round after which it is given up", ge=1)
    worker_memory_mb: int = key(
        1300, "A worker that grows past this, not counting CUDA, is replaced between jobs", ge=1
    )
    min_clients: Annotated[int, Field(ge=1)] | Literal["all", "two-thirds"] = key(
        "all", 'Clients over which a round may close, flagged PARTIAL; or "two-thirds", or "all"'
    )
    least_wait: Annotated[float, Field(ge=0, le=1e8)] | Literal["deadline"] = key(
        "deadline", 'Least seconds to wait for the rest once those have uploaded; or until the "deadline"'
    )
    keep_uploads: bool = key(False, "Whether each upload is stored, so that the audit can check the merge")
    own_scenarios: bool = key(True, "Whether a site may train on a scenario of its own, which is recorded")
    telemetry: bool = key(True, "Whether clients send research telemetry")
    audit: bool = key(True, "Whether a process of its own audits each round once it is stored")

    def quorum(self, called: int) -> int:
        """The fewest of them with which a round may close."""
        if self.min_clients == "two-thirds":
            return -(-2 * called // 3)
        return called if self.min_clients == "all" else min(self.min_clients, called)
