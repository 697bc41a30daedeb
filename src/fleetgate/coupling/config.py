"""The config of a coupling fit."""

from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Literal
from zoneinfo import available_timezones

import tomli_w
from pydantic import Field, field_validator

from fleetgate.core.errors import InputError
from fleetgate.core.files import read_toml
from fleetgate.core.settings import Settings, chosen, key, validated
from fleetgate.federation.config_file import commented, overridden

KIND = "coupling"
MAX_CLIENTS, MAX_LATENTS, MAX_ROWS, MAX_COLUMNS = 32, 32, 500_000, 1000
MODELS = ("fixed", "augmented", "server", "no_feedback", "centralised")  # whose errors a fit compares
# A server has no say in what a client on another machine reads, which code it runs, or how much its state shows.
CLIENTS_KEYS = ("table", "clients", "estimator", "latents")


class TableSettings(Settings):
    """Reading a table."""

    time: str = key("auto", 'The column of times; "auto" looks for one, and "none" takes the rows as evenly spaced')
    decimal: Literal["auto", ".", ","] = key("auto", 'The decimal mark: ".", "," or "auto"')
    missing: list[float] = key([], "Numbers that stand for a missing value, such as -9999")
    ignore: list[str] = key([], "Columns to leave out; * stands for any text")
    zone: str = key("", 'The time zone of dates that state none, such as "Europe/Berlin"', max_length=100)

    @field_validator("zone")
    @classmethod
    def _known(cls, zone: str) -> str:
        if zone and zone not in available_timezones():
            raise ValueError('is no time zone, such as "Europe/Berlin" or "UTC"')
        return zone


class CouplingConfig(Settings):
    format_version: Literal[1] = key(1, "Version of this file's format")
    kind: Literal["coupling"] = key(KIND, "Sets it apart from a federation's config")
    method_version: Literal[1] = key(1, "Of the method as implemented")
    seed: int = key(0, "Seeds the first weights, the batches and the noise", ge=0, lt=2**53)
    train_share: float = chosen(0.7, "The first rows train, and the rest are held out", ge=0.1, le=0.95)
    estimator: str = key("fitted", '"fitted", or a function of your own as module:NAME', max_length=200)
    latents: Annotated[int, Field(ge=1, le=MAX_LATENTS)] | Literal["auto"] = chosen(
        "auto", 'Size of a fitted state; "auto" keeps 90% of the variance, with 8 at most'
    )
    hidden: int = chosen(16, "Units in the augmentation's hidden layer", ge=1, le=1024)
    rounds: int = chosen(400, "Exchanges, each one gradient step at both ends", ge=1, le=100_000)
    batch: int = chosen(256, "Rows in an exchange", ge=1, le=8192)
    learning_rate: float = chosen(0.02, "Adam's first step size, which falls to 0 along a cosine", gt=0, le=10)
    client_decay: float = chosen(0.003, "Weight of the augmentation's squared weights", ge=0, le=1e6)
    server_decay: float = chosen(0.003, "Weight of the squared weights of attention and between clients", ge=0, le=1e6)
    anchor: float = chosen(
        0.75,
        "Share of the server's loss that is on the next filtered state, not on the client's prediction",
        ge=0,
        le=1,
    )
    noise: float = key(0.0, "Gaussian noise on every message, in standard deviations of a state", ge=0, le=1e3)
    table: TableSettings = TableSettings()
    clients: dict[str, list[str]] = key({}, "Each client's columns, in place of prefixes; * stands for any text")
    sources: dict[str, list[str]] = key({}, "The clients that may influence a client, in place of all")


def load_coupling_config(file: Path | None = None, overrides: Sequence[str] = ()) -> CouplingConfig:
    return validated(CouplingConfig, overridden(read_toml(file, "config") if file else {}, overrides), "config")


def changed_keys(config: CouplingConfig) -> list[str]:
    return [name for name, usual in CouplingConfig() if getattr(config, name) != usual]


def check_fits_a_server(config: CouplingConfig) -> None:
    if given := [name for name in changed_keys(config) if name in CLIENTS_KEYS]:
        raise InputError(f"{given[0]} is each client's own to set: give it to `coupling join`")


def joined_config(own: CouplingConfig, servers: CouplingConfig) -> CouplingConfig:
    """A client's own keys, and the server's others. One of those that the client gave is a demand."""
    config = servers.model_copy(update={name: getattr(own, name) for name in CLIENTS_KEYS})
    for name in (name for name, _ in own if name in own.model_fields_set):
        if (asked := getattr(own, name)) != (found := getattr(config, name)):
            raise InputError(f"{name} is the server's to set, and it has {found!r:.200}, not {asked!r}")
    return config


def coupling_toml(config: CouplingConfig) -> str:
    lines = commented(config, config.model_dump(), {})
    for name in ("clients", "sources"):
        lines += [
            "",
            f"# {CouplingConfig.model_fields[name].description}",
            tomli_w.dumps({name: getattr(config, name)}).strip(),
        ]
    return "\n".join(lines) + "\n"
