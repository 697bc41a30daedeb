"""Both ends of AggregatorService."""

import logging
from collections.abc import Callable, Iterator, Mapping, Sequence
from itertools import chain, groupby, islice
from typing import TypeVar

import grpc

from fleetgate import __version__
from fleetgate.core.environment import Machine
from fleetgate.core.errors import InputError
from fleetgate.federation.client.handout import Handouts
from fleetgate.federation.config import RunConfig
from fleetgate.federation.interfaces import (
    NO_RUN,
    Assignment,
    Incident,
    Offer,
    PeerAwayError,
    Upload,
    UploadRefusedError,
)
from fleetgate.federation.server.handouts import HandoutDesk
from fleetgate.federation.server.inbox import Inbox
from fleetgate.policy.model import MAX_MODEL_BYTES
from fleetgate.rpc import codecs, counters, versions
from fleetgate.rpc.channels import CALL_SECONDS, Peer
from fleetgate.rpc.guard import Guard
from fleetgate.rpc.v1 import aggregator_pb2 as pb
from fleetgate.rpc.v1 import aggregator_pb2_grpc as stubs

T = TypeVar("T")
_MAX_PROMPT_BYTES = 64 * 2**20
log = logging.getLogger(__name__)


class AggregatorServicer(stubs.AggregatorServiceServicer):
    def __init__(self, inbox: Callable[[], Inbox | None], guard: Guard, desk: HandoutDesk | None = None) -> None:
        self._current, self._guard, self._desk = inbox, guard, desk

    def register(self, server: grpc.Server) -> None:
        stubs.add_AggregatorServiceServicer_to_server(self, server)

    def _inbox(self) -> Inbox:
        inbox = self._current()
        if inbox is None:
            raise PeerAwayError(NO_RUN)
        return inbox

    def Join(self, request: pb.JoinRequest, context: grpc.ServicerContext) -> pb.JoinResponse:
        with self._guard.admit(context, "client", request.client_ids):
            versions.check(request, context)
            inbox = self._inbox()
            if inbox.finished:
                raise PeerAwayError(NO_RUN)
            inbox.heartbeat(request.client_ids)
        return pb.JoinResponse(run_id=inbox.run_id, config_json=codecs.encode_config(inbox.config))

    def Poll(self, request: pb.PollRequest, context: grpc.ServicerContext) -> pb.PollResponse:
        with self._guard.admit(context, "client", request.client_ids):
            versions.check_release(request.release, context)  # the aggregator may have been replaced since Join
            inbox = self._inbox()
            if request.run_id != inbox.run_id:
                raise InputError(f"it now serves another run, {inbox.run_id}; join again")
            busy = [codecs.decode_assignment(assignment) for assignment in request.busy]
            offer = inbox.poll(request.client_ids, busy, request.wait_seconds)
        return pb.PollResponse(
            assignments=map(codecs.encode_assignment, offer.assignments),
            model_sha256=offer.model_sha256 or "",
            finished=offer.finished,
            absent_since=offer.absent_since,
            other_models=offer.other_models,
            corrections=offer.corrections,
            stage=codecs.encode_enum(pb.Stage, offer.stage) if offer.stage else pb.STAGE_UNSPECIFIED,
            step=offer.step,
        )

    def FetchModel(
        self, request: pb.FetchModelRequest, context: grpc.ServicerContext
    ) -> Iterator[pb.FetchModelResponse]:
        with self._guard.admit(context, "client") as caller:
            inbox = self._inbox()
            if caller.identity and caller.identity.client_ids <= inbox.barred:
                raise InputError("its clients are barred from this run")
            for chunk in codecs.pieces(inbox.model(request.sha256), codecs.CHUNK_BYTES):
                yield pb.FetchModelResponse(chunk=counters.sent(chunk))

    def Upload(self, request_iterator: Iterator[pb.UploadRequest], context: grpc.ServicerContext) -> pb.UploadResponse:
        with self._guard.admit(context, "client") as caller:
            inbox = self._inbox()
            upload = codecs.decode_upload(request_iterator, inbox.upload_limit())
            client = upload.assignment.client_id
            caller.speaks_for([client])
            counters.received(upload.parameters)
            # A stream whose connection was cut can end as if it were whole.
            if not context.is_active():
                raise PeerAwayError("the upload was cut short")
            try:
                return pb.UploadResponse(counted=inbox.upload(upload))
            except UploadRefusedError as error:
                counters.UPLOADS_REFUSED.labels(error.refusal).inc()
                log.warning("%s", error, extra={"round": upload.assignment.round, "client_id": client})
                return pb.UploadResponse(refusal=codecs.encode_enum(pb.Refusal, error.refusal), detail=error.detail)

    def SendTelemetry(
        self, request: pb.SendTelemetryRequest, context: grpc.ServicerContext
    ) -> pb.SendTelemetryResponse:
        with self._guard.admit(context, "client", [request.assignment.client_id]):
            machine = codecs.decode_machine(request.machine) if request.machine else None
            self._inbox().telemetry(codecs.decode_assignment(request.assignment), request.values, machine)
        return pb.SendTelemetryResponse()

    def Report(self, request: pb.ReportRequest, context: grpc.ServicerContext) -> pb.ReportResponse:
        with self._guard.admit(context, "client", [request.assignment.client_id]):
            incident = codecs.decode_enum(pb.Incident, request.incident)
            self._inbox().report(codecs.decode_assignment(request.assignment), incident, request.detail)
        return pb.ReportResponse()

    def Heartbeat(self, request: pb.HeartbeatRequest, context: grpc.ServicerContext) -> pb.HeartbeatResponse:
        with self._guard.admit(context, "client", request.client_ids):
            self._inbox().heartbeat(request.client_ids)
        return pb.HeartbeatResponse()

    def FetchPrompts(
        self, request: pb.FetchPromptsRequest, context: grpc.ServicerContext
    ) -> Iterator[pb.FetchPromptsResponse]:
        with self._guard.admit(context, "client", request.client_ids):
            for client, prompt in self._inbox().prompts(request.step, request.client_ids).items():
                for chunk in codecs.at_least_one_piece(prompt):
                    yield pb.FetchPromptsResponse(client_id=client, chunk=counters.sent(chunk))

    def Answer(self, request_iterator: Iterator[pb.AnswerRequest], context: grpc.ServicerContext) -> pb.AnswerResponse:
        with self._guard.admit(context, "client") as caller:
            inbox = self._inbox()
            for (step, client), parts in groupby(request_iterator, lambda part: (part.step, part.client_id)):
                caller.speaks_for([client])
                first = next(parts)
                data = codecs.join_chunks((part.chunk for part in chain([first], parts)), inbox.answer_limit())
                if not context.is_active():
                    raise PeerAwayError("the answer was cut short")
                inbox.answer(step, {client: first.refusal if first.HasField("refusal") else counters.received(data)})
        return pb.AnswerResponse()

    def _handouts(self) -> HandoutDesk:
        if self._desk is None:
            raise InputError("it hands out no releases")
        return self._desk

    def ListReleases(self, request: pb.ListReleasesRequest, context: grpc.ServicerContext) -> pb.ListReleasesResponse:
        with self._guard.admit(context, "client", request.client_ids):
            versions.check_release(request.release, context)
            return codecs.encode_handouts(self._handouts().releases(request.run_id, request.client_ids))

    def FetchRelease(
        self, request: pb.FetchReleaseRequest, context: grpc.ServicerContext
    ) -> Iterator[pb.FetchReleaseResponse]:
        with self._guard.admit(context, "client", [request.client_id]):
            data = self._handouts().model(request.run_id, request.client_id, request.sha256)
            for chunk in codecs.pieces(data, codecs.CHUNK_BYTES):
                yield pb.FetchReleaseResponse(chunk=counters.sent(chunk))


class RemoteAggregator:
    """Implements `Aggregator` on whichever of the peers it last joined. Every call is safe to repeat."""

    def __init__(self, peers: Sequence[Peer]) -> None:
        self._peers, self._peer = peers, peers[0]
        self.run_id = ""

    def join(self, client_ids: Sequence[int]) -> RunConfig:
        request = versions.stamp(pb.JoinRequest(client_ids=client_ids))
        reasons = []
        for peer in self._peers:
            self._peer = peer
            try:
                response = self._call(lambda stub: stub.Join(request, CALL_SECONDS))
            except PeerAwayError as error:
                reasons.append(str(error))
            else:
                self.run_id = response.run_id
                return codecs.decode_config(response.config_json)
        raise PeerAwayError("; ".join(reasons))

    def poll(self, client_ids: Sequence[int], busy: Sequence[Assignment], seconds: int = 1) -> Offer:
        request = pb.PollRequest(
            run_id=self.run_id,
            client_ids=client_ids,
            busy=map(codecs.encode_assignment, busy),
            wait_seconds=seconds,
            release=__version__,
        )
        response = self._call(lambda stub: stub.Poll(request, CALL_SECONDS))
        assignments = [codecs.decode_assignment(assignment) for assignment in response.assignments]
        by_client = dict(response.absent_since), dict(response.other_models), dict(response.corrections)
        if any(assignment.run_id != self.run_id for assignment in assignments):
            raise InputError("the aggregator offered work in another run than the one that was joined")
        offer = Offer(assignments, response.model_sha256 or None, response.finished, *by_client)
        if response.stage:
            return offer._replace(stage=codecs.decode_enum(pb.Stage, response.stage), step=response.step)
        return offer

    def model(self, sha256: str) -> bytes:
        def fetch(stub: stubs.AggregatorServiceStub) -> bytes:
            responses = stub.FetchModel(pb.FetchModelRequest(sha256=sha256), CALL_SECONDS)
            return codecs.join_chunks((response.chunk for response in responses), MAX_MODEL_BYTES)

        return counters.received(self._call(fetch))

    def upload(self, upload: Upload) -> bool:
        response = self._call(lambda stub: stub.Upload(codecs.encode_upload(upload), CALL_SECONDS))
        counters.sent(upload.parameters)
        if response.refusal:
            raise UploadRefusedError(codecs.decode_enum(pb.Refusal, response.refusal), response.detail)
        counters.SITE_UPLOADS.inc(response.counted)
        return response.counted

    def telemetry(self, assignment: Assignment, values: Mapping[str, float], machine: Machine | None = None) -> None:
        request = pb.SendTelemetryRequest(
            assignment=codecs.encode_assignment(assignment),
            values=values,
            machine=codecs.encode_machine(machine) if machine else None,
        )
        self._call(lambda stub: stub.SendTelemetry(request, CALL_SECONDS))

    def report(self, assignment: Assignment, incident: Incident, detail: str) -> None:
        request = pb.ReportRequest(
            assignment=codecs.encode_assignment(assignment),
            incident=codecs.encode_enum(pb.Incident, incident),
            detail=detail,
        )
        self._call(lambda stub: stub.Report(request, CALL_SECONDS))

    def heartbeat(self, client_ids: Sequence[int]) -> None:
        self._call(lambda stub: stub.Heartbeat(pb.HeartbeatRequest(client_ids=client_ids), CALL_SECONDS))

    def prompts(self, step: int, client_ids: Sequence[int]) -> dict[int, bytes]:
        def fetch(stub: stubs.AggregatorServiceStub) -> dict[int, bytes]:
            responses = stub.FetchPrompts(pb.FetchPromptsRequest(step=step, client_ids=client_ids), CALL_SECONDS)
            return {
                client: counters.received(codecs.join_chunks((part.chunk for part in parts), _MAX_PROMPT_BYTES))
                for client, parts in islice(groupby(responses, lambda part: part.client_id), len(client_ids) + 1)
            }

        return self._call(fetch)

    def answer(self, step: int, answers: Mapping[int, bytes | str]) -> None:
        def requests() -> Iterator[pb.AnswerRequest]:
            for client, answer in answers.items():
                if isinstance(answer, str):
                    yield pb.AnswerRequest(step=step, client_id=client, refusal=answer)
                    continue
                for chunk in codecs.at_least_one_piece(answer):
                    yield pb.AnswerRequest(step=step, client_id=client, chunk=counters.sent(chunk))

        self._call(lambda stub: stub.Answer(requests(), CALL_SECONDS))

    def releases(self, run_id: str, client_ids: Sequence[int]) -> Handouts:
        request = pb.ListReleasesRequest(run_id=run_id, client_ids=client_ids, release=__version__)
        return codecs.decode_handouts(self._call_any(lambda stub: stub.ListReleases(request, CALL_SECONDS)))

    def release_model(self, run_id: str, client_id: int, sha256: str) -> bytes:
        def fetch(stub: stubs.AggregatorServiceStub) -> bytes:
            request = pb.FetchReleaseRequest(run_id=run_id, client_id=client_id, sha256=sha256)
            return codecs.join_chunks(
                (each.chunk for each in stub.FetchRelease(request, CALL_SECONDS)), MAX_MODEL_BYTES
            )

        return counters.received(self._call_any(fetch))

    def _call_any(self, call: Callable[[stubs.AggregatorServiceStub], T]) -> T:
        """For what a standby can answer too. The peer that training uses stays as it is."""
        reasons = []
        for peer in dict.fromkeys([self._peer, *self._peers]):
            try:
                return peer.call(stubs.AggregatorServiceStub, call, "the aggregator")
            except PeerAwayError as error:
                reasons.append(str(error))
        raise PeerAwayError("; ".join(sorted(reasons)))

    def _call(self, call: Callable[[stubs.AggregatorServiceStub], T]) -> T:
        return self._peer.call(stubs.AggregatorServiceStub, call, "the aggregator")
