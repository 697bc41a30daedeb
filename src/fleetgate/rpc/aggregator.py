"""Both ends of AggregatorService."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import TypeVar

import grpc

from fleetgate.errors import InputError
from fleetgate.federation.config import RunConfig
from fleetgate.federation.inbox import Inbox
from fleetgate.federation.messages import Assignment, Incident, Offer, Upload, UploadRefusedError
from fleetgate.rpc import codecs
from fleetgate.rpc.channels import WIRE_VERSION, answering, check_wire_version, retrying
from fleetgate.rpc.v1 import aggregator_pb2 as pb
from fleetgate.rpc.v1 import aggregator_pb2_grpc as stubs
from fleetgate.sim.model import MAX_MODEL_BYTES

T = TypeVar("T")
_CALL_SECONDS = 120


class AggregatorServicer(stubs.AggregatorServiceServicer):
    def __init__(self, inbox: Inbox) -> None:
        self._inbox = inbox

    def register(self, server: grpc.Server) -> None:
        stubs.add_AggregatorServiceServicer_to_server(self, server)

    def Join(self, request: pb.JoinRequest, context: grpc.ServicerContext) -> pb.JoinResponse:
        check_wire_version(request.wire_version, context)
        with answering(context):
            self._inbox.heartbeat(request.client_ids)
        return pb.JoinResponse(run_id=self._inbox.run_id, config_json=codecs.encode_config(self._inbox.config))

    def Poll(self, request: pb.PollRequest, context: grpc.ServicerContext) -> pb.PollResponse:
        with answering(context):
            if request.run_id != self._inbox.run_id:
                raise InputError(f"it now serves another run, {self._inbox.run_id}; join again")
            offer = self._inbox.poll(request.client_ids, [codecs.decode_assignment(a) for a in request.busy])
        assignments = map(codecs.encode_assignment, offer.assignments)
        return pb.PollResponse(assignments=assignments, model_sha256=offer.model_sha256 or "", finished=offer.finished)

    def FetchModel(
        self, request: pb.FetchModelRequest, context: grpc.ServicerContext
    ) -> Iterator[pb.FetchModelResponse]:
        with answering(context):
            blob = self._inbox.model(request.sha256)
        return (pb.FetchModelResponse(chunk=chunk) for chunk in codecs.pieces(blob, codecs.CHUNK_BYTES))

    def Upload(self, request_iterator: Iterator[pb.UploadRequest], context: grpc.ServicerContext) -> pb.UploadResponse:
        with answering(context):
            try:
                upload = codecs.decode_upload(request_iterator, self._inbox.upload_limit())
                return pb.UploadResponse(counted=self._inbox.upload(upload))
            except UploadRefusedError as error:
                return pb.UploadResponse(refusal=codecs.encode_enum(pb.Refusal, error.refusal), detail=error.detail)

    def SendTelemetry(
        self, request: pb.SendTelemetryRequest, context: grpc.ServicerContext
    ) -> pb.SendTelemetryResponse:
        self._inbox.telemetry(codecs.decode_assignment(request.assignment), request.values)
        return pb.SendTelemetryResponse()

    def Report(self, request: pb.ReportRequest, context: grpc.ServicerContext) -> pb.ReportResponse:
        with answering(context):
            incident = codecs.decode_enum(pb.Incident, request.incident)
        self._inbox.report(codecs.decode_assignment(request.assignment), incident, request.detail)
        return pb.ReportResponse()

    def Heartbeat(self, request: pb.HeartbeatRequest, context: grpc.ServicerContext) -> pb.HeartbeatResponse:
        with answering(context):
            self._inbox.heartbeat(request.client_ids)
        return pb.HeartbeatResponse()


class RemoteAggregator:
    """Implements `Aggregator` over a channel. Every call is safe to repeat, and is, while the peer is away."""

    def __init__(self, channel: grpc.Channel, patience: float) -> None:
        self._stub, self._patience = stubs.AggregatorServiceStub(channel), patience
        self._run_id = ""

    def join(self, client_ids: Sequence[int]) -> RunConfig:
        request = pb.JoinRequest(wire_version=WIRE_VERSION, client_ids=client_ids)
        response = self._call(lambda: self._stub.Join(request, _CALL_SECONDS))
        self._run_id = response.run_id
        return codecs.decode_config(response.config_json)

    def poll(self, client_ids: Sequence[int], busy: Sequence[Assignment]) -> Offer:
        request = pb.PollRequest(run_id=self._run_id, client_ids=client_ids, busy=map(codecs.encode_assignment, busy))
        response = self._call(lambda: self._stub.Poll(request, _CALL_SECONDS))
        assignments = [codecs.decode_assignment(assignment) for assignment in response.assignments]
        return Offer(assignments, response.model_sha256 or None, response.finished)

    def model(self, sha256: str) -> bytes:
        def fetch() -> bytes:
            responses = self._stub.FetchModel(pb.FetchModelRequest(sha256=sha256), _CALL_SECONDS)
            return codecs.join_chunks((response.chunk for response in responses), MAX_MODEL_BYTES)

        return self._call(fetch)

    def upload(self, upload: Upload) -> bool:
        response = self._call(lambda: self._stub.Upload(codecs.encode_upload(upload), _CALL_SECONDS))
        if response.refusal:
            raise UploadRefusedError(codecs.decode_enum(pb.Refusal, response.refusal), response.detail)
        return response.counted

    def telemetry(self, assignment: Assignment, values: Mapping[str, float]) -> None:
        request = pb.SendTelemetryRequest(assignment=codecs.encode_assignment(assignment), values=values)
        self._call(lambda: self._stub.SendTelemetry(request, _CALL_SECONDS))

    def report(self, assignment: Assignment, incident: Incident, detail: str) -> None:
        request = pb.ReportRequest(
            assignment=codecs.encode_assignment(assignment),
            incident=codecs.encode_enum(pb.Incident, incident),
            detail=detail,
        )
        self._call(lambda: self._stub.Report(request, _CALL_SECONDS))

    def heartbeat(self, client_ids: Sequence[int]) -> None:
        self._call(lambda: self._stub.Heartbeat(pb.HeartbeatRequest(client_ids=client_ids), _CALL_SECONDS))

    def _call(self, call: Callable[[], T]) -> T:
        return retrying(call, "the aggregator", self._patience)
