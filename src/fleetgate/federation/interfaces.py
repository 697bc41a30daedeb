"""How the round, the clients and the evaluator talk to each other, on any transport."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple, Protocol

from fleetgate.aggregate.check import Update
from fleetgate.aggregate.merge import Teacher
from fleetgate.core.environment import Machine
from fleetgate.core.errors import FleetgateError, RunFailedError
from fleetgate.learn.teachers import Distilled
from fleetgate.policy.model import Model
from fleetgate.privacy.messages import Signer, Stage
from fleetgate.sim.episode import EpisodeKey, EpisodeResult

Refusal = Literal["stale", "unknown-client", "oversized", "misshapen", "non-finite", "impossible-rates", "conflict"]
# A client's try failed, and may be repeated; it cannot go on; it lost its multiplier and starts afresh;
# it trained on its site's own scenario.
Incident = Literal["failed", "fatal", "multiplier-reset", "own-scenario"]
# Why a round went without a client that it had called on.
Cause = Literal["late", "failed", "refused", "barred"]
NO_RUN = "it is playing no run"
# For the progress display only: (client id, its steps so far this round, whether it is done).
OnClientSteps = Callable[[int, float, bool], None]
OnEpisode = Callable[[EpisodeResult], None]


class Assignment(NamedTuple):
    """One client's work in one round. These three ids head all that it sends."""

    run_id: str
    round: int
    client_id: int


class Offer(NamedTuple):
    assignments: list[Assignment]
    model_sha256: str | None = None
    finished: bool = False  # the run has ended
    absent_since: Mapping[int, int] = {}  # for a client that missed the last round, the first that it missed
    other_models: Mapping[int, str] = {}  # by client id, for those that do not start from model_sha256
    corrections: Mapping[int, str] = {}  # by client id, in SCAFFOLD: what to add over the round, as a model's hash
    # Under masking, the work may be to answer a stage's prompts in place of training. `step` names that asking.
    stage: Stage | None = None
    step: int = 0


@dataclass(frozen=True)
class Upload:
    """All that a decision ever learns from a client."""

    assignment: Assignment
    parameters: bytes  # safetensors, which under masking holds no tensor
    sr: float
    cr: float
    v: float | None
    d: float


class UploadRefusedError(FleetgateError):
    def __init__(self, refusal: Refusal, detail: str) -> None:
        super().__init__(f"upload refused as {refusal}: {detail}")
        self.refusal, self.detail = refusal, detail


class PeerAwayError(RunFailedError):
    """A peer could not be reached, or has no run. The call may or may not have taken effect."""


class Aggregator(Protocol):
    """The aggregator, as a client sees it."""

    def poll(self, client_ids: Sequence[int], busy: Sequence[Assignment], seconds: int = 1) -> Offer:
        """Wait that long, within limits, for work for these clients, other than what they are doing."""

    def model(self, sha256: str) -> bytes: ...

    def upload(self, upload: Upload) -> bool:
        """True if it counted, False if the same one already had. Raises UploadRefusedError."""

    def telemetry(
        self, assignment: Assignment, values: Mapping[str, float], machine: Machine | None = None
    ) -> None: ...

    def report(self, assignment: Assignment, incident: Incident, detail: str) -> None: ...

    def heartbeat(self, client_ids: Sequence[int]) -> None: ...

    def prompts(self, step: int, client_ids: Sequence[int]) -> dict[int, bytes]:
        """Of those clients that the step still waits for."""

    def answer(self, step: int, answers: Mapping[int, bytes | str]) -> None:
        """Text is a refusal, with its reason."""


class Contribution(NamedTuple):
    client_id: int
    update: Update
    # For the records. No decision reads these.
    telemetry: dict[str, float]
    attempts: int
    multiplier_reset: bool = False
    own_scenario: bool = False
    machine: Machine | None = None


class Absence(NamedTuple):
    cause: Cause
    detail: str = ""  # in part the client's own words


class Liveness(NamedTuple):
    silent_seconds: float  # since play began, if it was never heard
    heard: bool
    awaited: bool


class Fleet(Protocol):
    signer: Signer

    def train(
        self,
        round_: int,
        model: Model | Sequence[Model],
        on_steps: OnClientSteps,
        absent_since: Mapping[int, int],
        corrections: Sequence[Model] = (),
    ) -> list[Contribution]:
        """Send the clients on the round's schedule a model, or each its own. Returns the checked updates, by id."""

    def left_out(self) -> dict[int, Absence]:
        """By the latest call of `train`."""

    def broadcast(self) -> Model:
        """The same call's model."""

    def ask(self, stage: Stage, prompts: Mapping[int, bytes], least: int) -> dict[int, bytes | str]:
        """One stage of masking in that round. Returns once all have answered, or `least` have and the rest are late."""

    def bar(self, clients: Collection[int]) -> None:
        """These, and no others, get no work from now on."""

    def waiting_for(self) -> list[str]:
        """In words, for displays."""

    def liveness(self) -> list[Liveness]:
        """Of each client, for displays."""


class Evaluator(Protocol):
    def evaluate(
        self, model: Model, episodes: Sequence[EpisodeKey], engine: str, on_episode: OnEpisode
    ) -> list[EpisodeResult]:
        """Fresh mean-action rollouts, in the order asked for."""

    def finetune(self, model: Model, episodes: Sequence[EpisodeKey]) -> tuple[Model, list[EpisodeResult]]:
        """Sample these episodes on-policy, and take the fine-tuning steps on them."""

    def distill(
        self, model: Model, teachers: Sequence[Teacher], episodes: Sequence[EpisodeKey]
    ) -> tuple[Distilled, list[EpisodeResult]]:
        """Sample these episodes on-policy, and draw the policy towards the teachers' on their states."""

    def try_device(self, model: Model, episode: EpisodeKey) -> None:
        """Fine-tune once wherever gradients may be taken, and drop the result. Raises if the device is missing."""

    def machines(self) -> Mapping[int, Machine]:
        """Of each replica that has answered, by its place in the list."""

    def waiting_for(self) -> list[str]:
        """In words, for displays."""
