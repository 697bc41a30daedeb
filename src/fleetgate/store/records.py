"""What a run stores. Everything is JSON with a format version, or a safetensors model."""

import json
import re
import zlib
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from typing import Any, Literal, NamedTuple, TypeVar, get_args

from pydantic_core import SchemaValidator, from_json
from pydantic_core import core_schema as schema

from fleetgate.core.errors import StorageError

Columns = tuple[str, ...]
FORMAT_VERSION = 1
# JSON of format 2 has a checksum, and of format 1 none. A blob needs none, since it is stored under its hash.
CHECKED_VERSION = 2
_CHECKSUM = re.compile(rb'{\s*"format_version": ([0-9]+),\s*"crc32": "([0-9a-f]{8})"')
RUN_ID = re.compile(r"[A-Za-z][A-Za-z0-9_-]{0,199}")
AUDIT_RECORD = "audit_record.json"
STATE_TENSORS = "state"  # the key, in a record's `models`, of the server's tensors, such as a momentum
CANDIDATE = "candidate"  # the same of the model in a release test, and the purpose of its episodes
BY_HAND = r"release-by-hand-[0-9]+-[0-9a-f]+\.json"
BARRING = r"barring-[0-9]+-[0-9a-f]+\.json"
LEDGER = "privacy_ledger.json"
# What a run keeps beside its rounds. A run's folder may hold the user's own files too.
DOCUMENT_NAME = re.compile(
    r"resolved_config\.toml|rule_source\.txt|(audit_record|scenario_manifest|seeds|environment(-from-round-[0-9]+)?)\.json"
    rf"|machines-from-round-[0-9]+\.json|{BY_HAND}|inherited-[0-9a-f]{{64}}\.safetensors"
    rf"|{BARRING}|{re.escape(LEDGER)}"
)
T = TypeVar("T")
Row = dict[str, Any]
State = Literal["created", "running", "interrupted", "failed", "diverged", "completed"]


@cache
def _only_columns(columns: Columns) -> SchemaValidator:
    wanted = {name: schema.typed_dict_field(schema.any_schema(), required=False) for name in columns}
    clients = schema.list_schema(schema.typed_dict_schema(wanted, extra_behavior="ignore"))
    return SchemaValidator(
        schema.typed_dict_schema({"clients": schema.typed_dict_field(clients)}, extra_behavior="allow")
    )


def parse(data: bytes, client_columns: Columns | None = None) -> Any:
    """As `json.loads`, but several times as fast. Rows under `clients` may lack all but `client_columns`."""
    with suppress(ValueError):
        return _only_columns(client_columns).validate_json(data) if client_columns else from_json(data)
    return json.loads(data)  # which also takes the lone surrogates of a file name that is no UTF-8


def leading_fields(start: bytes) -> dict[str, Any]:
    """Those fields of a JSON object that lie whole within its first bytes."""
    with suppress(ValueError, AttributeError):
        return dict(list(from_json(start, allow_partial=True).items())[:-1])
    return {}


class ChecksumError(StorageError):
    pass


class Status(NamedTuple):
    state: State
    reason: str | None = None

    @property
    def final(self) -> bool:
        return self.state in ("diverged", "completed")


def checked_status(state: Any, reason: Any, source: str) -> Status:
    if state not in get_args(State) or not isinstance(reason, str | None):
        raise StorageError(f"the status in {source} is damaged")
    return Status(state, reason)


@dataclass(frozen=True)
class RunHeader:
    """What identifies a run. It never changes."""

    run_id: str
    created: str
    config: dict[str, Any]  # as it was hashed: a key that it lacks has the protocol's value
    config_sha256: str
    initial_model_sha256: str
    generator_version: int
    rule_sha256: str | None  # of the source of a user's parts: rule, merge, optimiser and learner
    rule_folders: list[str]  # where those, or a user's task, are looked for

    @property
    def kind(self) -> str:
        """Which commands play and read the run. A federation's config names no kind."""
        return str(self.config.get("kind", "federation"))


@dataclass(frozen=True)
class RoundRecord:
    round: int
    summary: Row
    clients: list[Row]
    models: dict[str, str]  # blob hashes: `published`, each candidate or learner, and any tensors of `state`
    episodes_sha256: str  # a blob with every server episode's result
    state: dict[str, Any]  # all that the next round needs, beside the published model
    release: Row | None = None  # the release test's evidence, in a round that has one


def learner_name(client: int) -> str:
    """The key, in a record's `models`, of a client's own model."""
    return f"learner_{client}"


def upload_name(client: int) -> str:
    """The same of a client's upload, in a run that keeps them."""
    return f"upload_{client}"


def anchor_name(place: int) -> str:
    """As CANDIDATE, for each of the releases that it is tested against, oldest first."""
    return f"release_{place}"


def in_release_test(name: str) -> bool:
    return name == CANDIDATE or name.startswith("release_")


def personal_name(client: int) -> str:
    """As CANDIDATE, for a client's personal model."""
    return f"personal_{client}"


def global_name(client: int) -> str:
    """The same for the release, as it drives in that client's test."""
    return f"global_{client}"


def in_personal_test(name: str) -> bool:
    return name.startswith(("personal_", "global_"))


def inherited_name(sha256: str) -> str:
    """The document with a release of an earlier run."""
    return f"inherited-{sha256}.safetensors"


def learner_list(hashes: Sequence[str]) -> bytes:
    """What a round publishes in place of a model, if each client keeps its own."""
    return encode({"learners": list(hashes)})


@dataclass(frozen=True, order=True)
class Order:
    """An entry in the queue of runs. Resuming a run adds a new one."""

    submitted: str
    ticket: str
    run_id: str
    overrides: list[str]  # of operation.* keys
    by: str
    outcome: Literal["open", "ended", "failed", "stopped"] = "open"


def encode(content: Mapping[str, Any], indent: int | None = None) -> bytes:
    """For a blob."""
    return json.dumps({"format_version": FORMAT_VERSION, **content}, indent=indent, allow_nan=False).encode()


def encode_checked(content: Mapping[str, Any], indent: int | None = None) -> bytes:
    """With a checksum of the version and of every byte that follows the checksum."""
    data = encode({"format_version": CHECKED_VERSION, "crc32": "0" * 8, **content}, indent)
    found = _CHECKSUM.match(data)
    assert found
    return data[: found.start(2)] + _crc32(found) + data[found.end(2) :]


def _crc32(found: re.Match[bytes]) -> bytes:
    return b"%08x" % zlib.crc32(memoryview(found.string)[found.end(2) :], zlib.crc32(found[1]))


def verify(data: bytes, source: str) -> bool:
    """Whether it has a checksum. Raises ChecksumError if that does not match."""
    found = _CHECKSUM.match(data)
    if found and found[2] != _crc32(found):
        raise ChecksumError(f"{source} is damaged: its content no longer matches its checksum")
    return bool(found)


def decode(data: bytes, source: str, client_columns: Columns | None = None, *, check: bool = True) -> dict[str, Any]:
    """Only the audit reads without `check`, to say which value is wrong."""
    if not isinstance(data, bytes):
        raise StorageError(f"{source} is damaged")
    verified = check and verify(data, source)
    try:
        content = dict(parse(data, client_columns))
        version = content.pop("format_version")
    except (KeyError, TypeError, ValueError, RecursionError):
        raise StorageError(f"{source} is damaged") from None
    if version not in (FORMAT_VERSION, CHECKED_VERSION):
        raise StorageError(f"{source} has format {version!r:.20}, and this Fleetgate reads {CHECKED_VERSION}; upgrade")
    if version == CHECKED_VERSION and check and not verified:
        raise ChecksumError(f"{source} is damaged: its checksum cannot be read")
    content.pop("crc32", None)
    return content


def decode_header(data: bytes, source: str) -> RunHeader:
    header = built(RunHeader, decode(data, source), source)
    if not (isinstance(header.run_id, str) and RUN_ID.fullmatch(header.run_id)):  # it becomes part of paths
        raise StorageError(f"{source} is damaged: {header.run_id!r:.80} is no run id")
    return header


def built(kind: Callable[..., T], fields: Mapping[str, Any], source: str) -> T:
    """`kind(**fields)`. In JSON that was read without a checksum, the name of a field may be damaged."""
    try:
        return kind(**fields)
    except TypeError:
        raise StorageError(f"{source} is damaged: its fields are not those that Fleetgate writes") from None
