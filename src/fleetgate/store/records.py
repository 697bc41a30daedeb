"""What a run stores. Everything is JSON with a format version, or a safetensors model."""

import json
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

from fleetgate.errors import StorageError
from fleetgate.store.parsing import Columns, parse

FORMAT_VERSION = 1
RUN_ID = re.compile(r"[A-Za-z][A-Za-z0-9_-]{0,199}")
AUDIT_RECORD = "audit_record.json"
# What a run keeps beside its rounds. A run's folder may hold the user's own files too.
DOCUMENT_NAME = re.compile(
    r"resolved_config\.toml|rule_source\.txt|(audit_record|scenario_manifest|seeds|environment(-from-round-[0-9]+)?)\.json"
    r"|machines-from-round-[0-9]+\.json"
)

Row = dict[str, Any]
State = Literal["created", "running", "interrupted", "failed", "diverged", "completed"]


class Status(NamedTuple):
    state: State
    reason: str | None = None

    @property
    def final(self) -> bool:
        return self.state in ("diverged", "completed")


@dataclass(frozen=True)
class RunHeader:
    """What makes a run the run that it is. It never changes."""

    run_id: str
    created: str
    config: dict[str, Any]
    config_sha256: str
    initial_model_sha256: str
    generator_version: int
    rule_sha256: str | None  # of a user's weighting rule
    rule_folders: list[str]  # where that rule, or a user's task, is looked for

    @property
    def kind(self) -> str:
        """Which commands play and read the run. A federation's config names no kind."""
        return str(self.config.get("kind", "federation"))


@dataclass(frozen=True)
class RoundRecord:
    round: int
    summary: Row
    clients: list[Row]
    models: dict[str, str]  # blob hashes: `published`, and each candidate or learner
    episodes_sha256: str  # a blob with every server episode's result
    state: dict[str, Any]  # all that the next round needs, beside the published model


def learner_name(client: int) -> str:
    """The key, in a record's `models`, of a client's own model."""
    return f"learner_{client}"


def learner_list(hashes: Sequence[str]) -> bytes:
    """What such a round publishes in place of a model."""
    return encode({"learners": list(hashes)})


@dataclass(frozen=True, order=True)
class Order:
    """An operator's wish that aggregators play a run. Resuming it makes a new order."""

    submitted: str
    ticket: str
    run_id: str
    overrides: list[str]  # of operation.* keys
    by: str
    outcome: Literal["open", "ended", "failed", "stopped"] = "open"


def encode(content: Mapping[str, Any], indent: int | None = None) -> bytes:
    return json.dumps({"format_version": FORMAT_VERSION, **content}, indent=indent, allow_nan=False).encode()


def decode(data: bytes, source: str, client_columns: Columns | None = None) -> dict[str, Any]:
    try:
        content = dict(parse(data, client_columns))
        version = content.pop("format_version")
    except (KeyError, TypeError, ValueError):
        raise StorageError(f"{source} is damaged") from None
    if version != FORMAT_VERSION:
        raise StorageError(f"{source} has format {version}, and this Fleetgate reads {FORMAT_VERSION}; upgrade")
    return content
