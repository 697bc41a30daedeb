"""Between our types and their protobuf messages."""

import json
import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, TypeVar

from pydantic import ValidationError

from fleetgate.aggregate.merge import Teacher
from fleetgate.core.environment import Machine
from fleetgate.core.errors import InputError
from fleetgate.core.settings import validated
from fleetgate.core.tensors import check_shapes
from fleetgate.federation.client.handout import Handout, Handouts
from fleetgate.federation.config import RunConfig
from fleetgate.federation.interfaces import Assignment, Upload
from fleetgate.federation.server.uploads import size_limit
from fleetgate.policy.model import Model, decode_tensors, encode_tensors
from fleetgate.rpc import counters
from fleetgate.rpc.v1 import aggregator_pb2, evaluator_pb2
from fleetgate.sim.episode import EpisodeKey, EpisodeResult

S = TypeVar("S", bytes, Sequence[EpisodeKey], Sequence[EpisodeResult])
CHUNK_BYTES = 256 * 2**10
EPISODES_PER_MESSAGE = 2000


def pieces(whole: S, size: int) -> Iterator[S]:
    return (whole[start : start + size] for start in range(0, len(whole), size))


def at_least_one_piece(data: bytes) -> list[bytes]:
    return list(pieces(data, CHUNK_BYTES)) or [b""]


def join_chunks(chunks: Iterable[bytes], limit: int) -> bytes:
    """Stops reading once past the limit, so that the caller sees the excess and holds little of it."""
    data = bytearray()
    for chunk in chunks:
        data += chunk
        if len(data) > limit:
            break
    return bytes(data)


def encode_enum(enum: Any, word: str) -> Any:
    """For example "non-finite" as REFUSAL_NON_FINITE."""
    return enum.Value(f"{enum.DESCRIPTOR.name}_{word}".upper().replace("-", "_"))


def decode_enum(enum: Any, value: int) -> Any:
    if value == 0 or value not in enum.values():
        raise InputError(f"{value} is no known {enum.DESCRIPTOR.name}")
    return enum.Name(value).partition("_")[2].lower().replace("_", "-")


def encode_handouts(handouts: Handouts) -> aggregator_pb2.ListReleasesResponse:
    handed = {client: each for client, each in handouts.items() if isinstance(each, Handout)}
    return aggregator_pb2.ListReleasesResponse(
        handouts={client: aggregator_pb2.Handout(**each.model_dump(mode="json")) for client, each in handed.items()},
        refusals={client: each for client, each in handouts.items() if isinstance(each, str)},
    )


def decode_handouts(response: aggregator_pb2.ListReleasesResponse) -> Handouts:
    found: Handouts = {client: why[:200] for client, why in response.refusals.items()}
    for client, each in response.handouts.items():
        optional = {"round": each.round if each.HasField("round") else None, "decided": each.decided or None}
        try:
            found[client] = Handout.model_validate(
                {name: getattr(each, name) for name in Handout.model_fields} | optional
            )
        except ValidationError:
            raise InputError(f"the aggregator's account of the release of client {client} makes no sense") from None
    return found


def encode_config(config: RunConfig) -> str:
    return json.dumps(config.as_dict())


def decode_config(text: str) -> RunConfig:
    try:
        values = json.loads(text)
    except (ValueError, RecursionError):
        raise InputError("the run config is not JSON") from None
    return validated(RunConfig, values, "run config")


def encode_assignment(assignment: Assignment) -> aggregator_pb2.Assignment:
    return aggregator_pb2.Assignment(**assignment._asdict())


def decode_assignment(message: aggregator_pb2.Assignment) -> Assignment:
    return Assignment(message.run_id, message.round, message.client_id)


def encode_machine(machine: Machine) -> dict[str, str]:
    return dict(machine.versions) | {"cpu": machine.cpu, "gpu": machine.gpu or "", "platform": machine.platform}


def decode_machine(fields: Mapping[str, str]) -> Machine:
    versions = dict(fields)
    cpu, gpu, platform = (versions.pop(name, "") for name in ("cpu", "gpu", "platform"))
    return Machine.bounded(cpu, gpu, platform, versions)


def encode_upload(upload: Upload) -> Iterator[aggregator_pb2.UploadRequest]:
    header = aggregator_pb2.UploadHeader(
        assignment=encode_assignment(upload.assignment), sr=upload.sr, cr=upload.cr, v=upload.v, d=upload.d
    )
    yield aggregator_pb2.UploadRequest(header=header)
    for chunk in pieces(upload.parameters, CHUNK_BYTES):
        yield aggregator_pb2.UploadRequest(chunk=chunk)


def decode_upload(requests: Iterator[aggregator_pb2.UploadRequest], limit: int) -> Upload:
    first = next(requests, None)
    if first is None or not first.HasField("header"):
        raise InputError("an upload must begin with its header")
    header, parameters = first.header, join_chunks((request.chunk for request in requests), limit)
    violations = header.v if header.HasField("v") else None
    return Upload(decode_assignment(header.assignment), parameters, header.sr, header.cr, violations, header.d)


def encode_teachers(teachers: Sequence[Teacher]) -> Iterator[evaluator_pb2.DistillRequest]:
    for weight, parameters in teachers:
        yield evaluator_pb2.DistillRequest(teacher_weight=weight)
        for chunk in pieces(encode_tensors(parameters), CHUNK_BYTES):
            yield evaluator_pb2.DistillRequest(teacher_chunk=counters.sent(chunk))


def decode_teachers(requests: Iterable[evaluator_pb2.DistillRequest], student: Model, most: int) -> list[Teacher]:
    files: list[tuple[float, bytearray]] = []
    for request in requests:
        if request.HasField("teacher_weight"):
            files.append((request.teacher_weight, bytearray()))
        elif files:
            files[-1][1].extend(counters.received(request.teacher_chunk))
        if not 0 < len(files) <= most or len(files[-1][1]) > size_limit(student.parameters):
            raise InputError(f"a call may hold {most} teachers, each a weight and then parameters like the model's")
    if not (all(weight >= 0 for weight, _ in files) and math.isclose(sum(weight for weight, _ in files), 1)):
        raise InputError("the teachers' weights must be shares that sum to 1")
    teachers = [(weight, decode_tensors(bytes(data))) for weight, data in files]
    for _, parameters in teachers:
        check_shapes(parameters, student.shapes)
    return teachers


def encode_result(result: EpisodeResult) -> evaluator_pb2.EpisodeResult:
    return evaluator_pb2.EpisodeResult(
        key=evaluator_pb2.EpisodeKey(scenario=result.scenario, seed=result.seed),
        outcome=encode_enum(evaluator_pb2.Outcome, result.outcome),
        proximity=result.proximity,
        reward=result.reward,
        steps=result.steps,
        measures=result.measures,
    )


def decode_result(message: evaluator_pb2.EpisodeResult) -> EpisodeResult:
    return EpisodeResult(
        scenario=message.key.scenario,
        seed=message.key.seed,
        outcome=decode_enum(evaluator_pb2.Outcome, message.outcome),
        proximity=message.proximity,
        reward=message.reward,
        steps=message.steps,
        measures=dict(message.measures),
    )
