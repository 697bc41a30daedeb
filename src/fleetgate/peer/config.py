"""A peer run's config, from a preset, a TOML file and overrides."""

import math
from collections.abc import Mapping, Sequence
from fractions import Fraction
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import Field, model_validator

from fleetgate.core.errors import InputError, unknown
from fleetgate.core.files import read_toml
from fleetgate.core.settings import Settings, chosen, key, merged, validated
from fleetgate.federation.config import protocol_keys
from fleetgate.federation.config_file import check_only_operation, commented, overridden
from fleetgate.learn.settings import FleetSettings, PpoSettings
from fleetgate.peer import presets
from fleetgate.scenarios.streams import MAX_ROUNDS, Namespace
from fleetgate.sim.driving.settings import DrivingSettings, EngineName
from fleetgate.sim.episode import Penalty
from fleetgate.store.records import RunHeader

KIND = "peer"
MAX_SERVERS = 64
Links = Literal["none", "ring", "random", "all", "utc"]
Cost = Annotated[float, Field(ge=0, le=1e9)]

_TABLES_OF = {"ppo-penalty": {"ppo", "penalty"}, "fleet": {"fleet"}}
_KEYS_OF = {
    "classification": {"classification"},
    "driving": {"engine", "namespace", "score_episodes", "test_episodes", "learner", "driving"}.union(
        *_TABLES_OF.values()
    ),
}
_MEANINGS = dict.fromkeys(
    ("ppo.rollout_steps", "fleet.rollout_steps"), "Steps that each connected vehicle adds to an iteration"
)
_MAX_ROLLOUT = 2**20


class UtcSettings(Settings):
    """UTC, the coordinator's choice of links."""

    alpha: float = key(0.6, "Weight of performance in a link's utility; energy has the rest", ge=0, le=1)
    eta: Annotated[float, Field(ge=0, le=100)] | Literal["auto"] = key(
        0.01, 'Step size of the links\' log-weights; "auto" suits it to the rounds and the budget'
    )
    costs_among: Literal["all", "chosen"] = chosen(
        "all", 'With which links a link\'s energy is compared: "all", or those "chosen" in its round'
    )
    gain_scale: float = chosen(0.1, "The gain in performance that counts as 1, and the loss that counts as 0", ge=1e-9)


class ConnectivitySettings(Settings):
    """Whether every server can reach every other, over the links of several rounds."""

    window: int = chosen(5, "Rounds whose links count together", ge=1, le=1000)
    guard: bool = key(False, "Whether to force it, within the budget, for random and utc links")


class DcmuSettings(Settings):
    """DCMU, a server's mixing of models."""

    beta: float = key(0.4, "Weight of a model's loss; its data size has the rest", ge=0, le=1)
    samples: int = key(50, "B, the local samples on which each model is tried", ge=1, le=100_000)
    importance: Literal["high", "low"] = chosen("high", 'Which loss earns weight: "high" or "low"')


class PeerDefenceSettings(Settings):
    """A server's checks on its neighbours' models. A distance is from the model with which it began the round."""

    enabled: bool = key(False, "Whether a model that lies far away, or keeps pulling one way, is drawn in")
    clip: float = key(2.0, "Greatest distance of a tensor, in its usual distances", ge=1, le=1e6)
    drift: float = key(1.5, "Lasting pull of a sender, in the usual one, past which it counts ever less", ge=1, le=1e6)


class EnergySettings(Settings):
    """The energy ledger, in abstract units."""

    psi: Cost = key(0.4, "For each connected device")
    tau: Cost | list[Cost] | Literal["drawn"] = key(
        "drawn", 'For each sample processed: a number, one for each server, or "drawn" from 1 and 2 by the seed'
    )
    sigma: Cost | list[list[Cost]] | Literal["drawn"] = key(
        "drawn", 'For each model sent: a number, a row for each sender, or "drawn" from link_costs by the seed'
    )
    link_costs: list[Cost] = key(
        [1.0, 2.0], "A cheap link's and a dear link's, each drawn with the same chance", min_length=2, max_length=2
    )


class ClassificationSettings(Settings):
    """The digits, their split among the servers, and the classifier."""

    split: Literal["dirichlet", "shards", "power-law"] = key("dirichlet", '"dirichlet", "shards" or "power-law"')
    concentration: float = key(0.3, "Of the Dirichlet split; less is more uneven", ge=0.01, le=1e6)
    shards: int = chosen(2, "Runs of label-sorted samples that each server gets", ge=1, le=16)
    exponent: float = chosen(1.5, "Under the power law, the nth server's size is n to minus this", ge=0, le=10)
    mislabelled: int = key(0, "How many servers, from the last, have random labels and so nothing to teach", ge=0)
    hidden: int = chosen(32, "Units in the hidden layer", ge=1, le=1024)
    learning_rate: float = chosen(0.2, "Step size of SGD", gt=0, le=1e38)
    minibatch: int = chosen(16, "Samples in a minibatch", ge=1)


class PeerOperationSettings(Settings):
    """How the run is operated. These are no part of its id, and `resume --set` may change them."""

    silence: float = key(15.0, "Seconds without an answer after which a peer or the coordinator is away", ge=1, le=1e8)
    join_deadline: float = key(120.0, "Seconds for which a starting coordinator waits for every server", gt=0, le=1e8)
    round_deadline: float = key(3600.0, "Seconds to wait for a server that answers, but does not finish", gt=0, le=1e8)


class PeerConfig(Settings):
    format_version: Literal[1] = key(1, "Version of this file's format")
    kind: Literal["peer"] = key(KIND, "Sets it apart from a federation's config")
    method_version: Literal[1] = key(1, "Of the method as implemented. Peers and a resumed run must agree on it")
    task: Literal["classification", "driving"] = key("classification", '"classification" or "driving"')
    seed: int = key(0, "The run seed", ge=0, lt=2**53)
    servers: int = key(5, "N, the edge servers", le=MAX_SERVERS)
    devices: int = key(30, "Devices of each server", ge=1, le=1000)
    rho: float = key(0.5, "Chance that a device is connected in a round", gt=0, le=1)
    rounds: int = chosen(50, "T", ge=1, lt=MAX_ROUNDS)
    iterations: int = chosen(1, "In a round: passes over the collected digits, or PPO iterations", ge=1, le=10_000)
    momentum: float = key(
        0.0, "Nesterov momentum on a server's own updates; it grows to this over 40% of the run", ge=0, lt=1
    )
    links: Links = key("utc", 'How links are picked: "utc", "random", "ring", "all" or "none"')
    gamma: float = key(0.3, "The budget, as a share of the N(N-1) directed links", ge=-1e6, le=1e6)
    aggregation: Literal["dcmu", "average"] = key("dcmu", 'How a server mixes models: "dcmu" or "average"')
    learner: Literal["ppo-penalty", "fleet"] = key(
        "ppo-penalty", 'What trains a driver: "fleet", from random weights, or "ppo-penalty", from theta_0'
    )
    engine: EngineName = key("twin", 'Where vehicles drive: "twin" or "metadrive"')
    namespace: Namespace = key("main", "Whose seeds and maps: main, pilot, tuning or development")
    score_episodes: int = key(25, "Episodes of its own region that give a server's performance", ge=1, le=100_000)
    test_episodes: int = chosen(100, "Held-out episodes of each region, for each final model", ge=1, le=100_000)
    utc: UtcSettings = UtcSettings()
    connectivity: ConnectivitySettings = ConnectivitySettings()
    dcmu: DcmuSettings = DcmuSettings()
    defence: PeerDefenceSettings = PeerDefenceSettings()
    energy: EnergySettings = EnergySettings()
    classification: ClassificationSettings = ClassificationSettings()
    fleet: FleetSettings = FleetSettings()
    ppo: PpoSettings = PpoSettings()
    penalty: Penalty = Penalty()
    driving: DrivingSettings = DrivingSettings()
    operation: PeerOperationSettings = PeerOperationSettings()

    @model_validator(mode="after")
    def _possible(self) -> Self:
        n = self.servers
        if n < 2:
            raise ValueError(f"servers is {n}, and it takes 2 or more to exchange models")
        if not (0 if self.links in ("none", "all") else 1) <= self.budget <= n * (n - 1):
            raise ValueError(
                f"gamma = {self.gamma:g} gives a budget of {self.budget:g} links a round, and {n} servers can use "
                f"1 to {n * (n - 1)}; choose a gamma from {math.ceil(1e4 / (n * (n - 1))) / 1e4:g} to 1"
            )
        if self.connectivity.guard and self.links == "none":
            raise ValueError('connectivity.guard cannot connect servers with links = "none"')
        window = self.connectivity.window
        if self.connectivity.guard and self.links != "all" and window * int(self.budget) < n:
            raise ValueError(
                f"connectivity.guard needs {n} links in each window to connect {n} servers, and the budget is sure "
                f"of only {window * int(self.budget)}; raise gamma or connectivity.window"
            )
        if isinstance(tau := self.energy.tau, list) and len(tau) != n:
            raise ValueError(f"energy.tau has {len(tau)} values, for {n} servers")
        if isinstance(sigma := self.energy.sigma, list) and [len(row) for row in sigma] != [n] * n:
            raise ValueError(f"energy.sigma needs {n} rows of {n} values, for {n} servers")
        if (mislabelled := self.classification.mislabelled) >= n:
            raise ValueError(f"classification.mislabelled is {mislabelled}, so none of {n} servers has true labels")
        table, steps = ("fleet", self.fleet) if self.learner == "fleet" else ("ppo", self.ppo)
        if self.task == "driving" and self.devices * steps.rollout_steps > _MAX_ROLLOUT:
            raise ValueError(f"devices x {table}.rollout_steps may be at most {_MAX_ROLLOUT:,}")
        if self.fleet.backend == "cuda":
            raise ValueError('peers train on a CPU, so fleet.backend cannot be "cuda"')
        return self

    @property
    def budget(self) -> float:
        """Links a round. From gamma's decimal digits, so that 0.7 x 90 is 63 and not just under."""
        return float(Fraction(str(self.gamma)) * self.servers * (self.servers - 1))

    @property
    def guarded(self) -> bool:
        return self.connectivity.guard and self.links in ("random", "utc")

    def as_dict(self) -> dict[str, Any]:
        """Without the keys of the other task, or the other learner."""
        return self.model_dump(mode="json", exclude_none=True, exclude=set(self.foreign_keys()))

    def foreign_keys(self) -> dict[str, str]:
        """Each with the choice that leaves it unread."""
        return {
            name: f"the {choice} {ours}"
            for choice, ours, keys_of in (("learner", self.learner, _TABLES_OF), ("task", self.task, _KEYS_OF))
            for other, names in keys_of.items()
            if other != ours
            for name in names
        }


def load_peer_config(file: Path | None = None, overrides: Sequence[str] = (), preset: str | None = None) -> PeerConfig:
    """An override beats the file, which beats the preset."""
    return resolved(overridden(read_toml(file, "config") if file else {}, overrides), preset)


def resolved(given: Mapping[str, Any], preset: str | None = None) -> PeerConfig:
    """A config that states its format, as a printed one does, takes the keys that it lacks from the protocol.

    One that sets a key of PPO-penalty, and names no learner, means that learner.
    """
    preset = preset or (presets.PROTOCOL if "format_version" in given else presets.DEFAULT)
    if preset not in presets.PRESETS:
        raise unknown("preset", preset, presets.PRESETS)
    keys = presets.PRESETS[preset]
    if given.get("task") == "driving":
        if "classification" in keys:
            raise InputError(f"the preset {preset} is for the task classification")
        method = preset == presets.PROTOCOL or _TABLES_OF["ppo-penalty"] & given.keys()
        fleet = given.get("learner", "ppo-penalty" if method else "fleet") == "fleet"
        keys = merged(presets.FLEET if fleet else presets.PPO_PENALTY, keys)
        keys |= presets.ALONE if given.get("links") == "none" else {}
    config = validated(PeerConfig, merged(keys, given), "config")
    for name, choice in sorted(config.foreign_keys().items()):
        if name in given:
            raise InputError(f"bad config: {name} does not apply to {choice}")
    return config


def stored_peer_config(header: RunHeader, overrides: Sequence[str] = ()) -> PeerConfig:
    if header.kind != KIND:
        raise InputError(f"{header.run_id} is no peer run, but of the kind {header.kind}")
    check_only_operation(overrides)
    return validated(PeerConfig, overridden(merged(protocol_tables(header.config), header.config), overrides), "config")


def protocol_tables(config: Mapping[str, Any]) -> dict[str, Any]:
    """The tables that it shares with a federation's config, at the protocol's values, which no release changes."""
    return {table: protocol_keys()[table] for table in ("fleet", "ppo", "penalty", "driving") if table in config}


def peer_toml(config: PeerConfig) -> str:
    return "\n".join(commented(config, config.as_dict(), _MEANINGS)) + "\n"
