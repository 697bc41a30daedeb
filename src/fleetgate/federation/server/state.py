"""All that the server takes from one round to the next, and its stored form."""

import hashlib
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field, replace
from typing import Any, NamedTuple, Self

from fleetgate.aggregate.curves import Curve, Fit
from fleetgate.aggregate.merge.personal import personalised
from fleetgate.aggregate.residuals import MovingAverages
from fleetgate.core.tensors import State, Tensors, pack_state, unpack_state
from fleetgate.federation.interfaces import Contribution
from fleetgate.policy.model import Model
from fleetgate.store.records import learner_list

_PARTS = ("checks", "weighting", "merge", "optimiser", "acceptance", "suspicion", "personal")


class ClientModels(tuple[Model, ...]):
    """A model for each client, in an arm that never merges them. It is stored, and hashed, as a list of theirs."""

    @classmethod
    def after(
        cls, before: "Model | ClientModels", present: Sequence[Contribution], new: Sequence[Tensors], clients: int
    ) -> Self:
        """A client that was absent keeps the model that it had."""
        models = list(before) if isinstance(before, ClientModels) else [before] * clients
        for contribution, parameters in zip(present, new, strict=True):
            models[contribution.client_id] = models[contribution.client_id].with_parameters(parameters)
        return cls(models)

    @property
    def blob(self) -> bytes:
        return learner_list([model.sha256 for model in self])

    @property
    def sha256(self) -> str:
        return hashlib.sha256(self.blob).hexdigest()


class Anchor(NamedTuple):
    """A release, which every later one is tested against."""

    model: Model | ClientModels
    round: int | None = None  # None for a starting model
    run_id: str | None = None  # None for this run

    def origin(self) -> dict[str, Any]:
        return {"run_id": self.run_id, "round": self.round, "model_sha256": self.model.sha256}


@dataclass
class ServerState:
    model: Model | ClientModels
    fit: Fit | None = None
    r_scale: float = 0.0
    averages: MovingAverages = field(default_factory=dict)  # of the clients that have uploaded since the last refit
    absent_since: dict[int, int] = field(default_factory=dict)  # for each absent client, the first round that it missed
    parts: dict[str, State] = field(default_factory=lambda: {part: {} for part in _PARTS})
    private: tuple[int, ...] = ()  # in an arm with personal models, the clients that have had a scenario of their own
    anchors: tuple[Anchor, ...] = ()  # the last is the release; they follow from the records, and are not stored here

    @property
    def start(self) -> Model:
        """The model; or, where each client has its own, the first."""
        return self.model[0] if isinstance(self.model, ClientModels) else self.model

    def model_of(self, client: int) -> Model:
        """The one that it trains on from."""
        if isinstance(self.model, ClientModels):
            return self.model[client]
        offsets = self.parts["personal"]
        return (
            self.model.with_parameters(personalised(self.model.parameters, client, offsets)) if offsets else self.model
        )

    def copy(self) -> Self:
        """Through the stored form, so that the parts see the same state with and without a resume."""
        return replace(self, parts=unpack_state(*pack_state(self.parts)))

    def note_attendance(self, round_: int, present: Sequence[int], clients: int) -> None:
        absent = sorted(set(range(clients)) - set(present))
        self.absent_since = {client: self.absent_since.get(client, round_) for client in absent}

    def stored(self, clients: int) -> tuple[dict[str, Any], bytes | None]:
        """JSON for the round's record, and the parts' arrays if they have any. The model is stored apart."""
        assert self.fit
        names = next(iter(self.averages.values()), ())
        smoothed = {name: [self.averages.get(client, {}).get(name) for client in range(clients)] for name in names}
        parts, tensors = pack_state(self.parts)
        saved = {
            "fit": asdict(self.fit),
            "r_scale": self.r_scale,
            "smoothed": smoothed,
            "rule": parts.pop("weighting"),
            "absent_since": [list(pair) for pair in self.absent_since.items()],
        }
        parts["private"] = list(self.private)
        return saved | {part: state for part, state in parts.items() if state}, tensors

    @classmethod
    def restored(cls, model: Model | ClientModels, saved: dict[str, Any], tensors: bytes | None) -> Self:
        curves = {letter: Curve(**curve) for letter, curve in saved["fit"]["curves"].items()}
        averages: MovingAverages = {}
        for name, values in saved["smoothed"].items():
            for client, value in enumerate(values):
                if value is not None:
                    averages.setdefault(client, {})[name] = value
        parts = unpack_state({part: saved.get(part, {}) for part in _PARTS} | {"weighting": saved["rule"]}, tensors)
        fit = Fit(curves, saved["fit"]["q"], saved["fit"]["c_hard"])
        return cls(
            model, fit, saved["r_scale"], averages, dict(saved["absent_since"]), parts, tuple(saved.get("private", ()))
        )
