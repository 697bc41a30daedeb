"""Both ends of CouplingService. Only clients dial, so nobody can call one."""

import itertools
import json
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from typing import TypeVar

import grpc
import numpy as np

from fleetgate.core.arrays import Vector
from fleetgate.core.errors import FleetgateError, InputError
from fleetgate.core.settings import validated
from fleetgate.coupling.alignment import Stamps
from fleetgate.coupling.config import CLIENTS_KEYS, MAX_LATENTS, MAX_ROWS, CouplingConfig
from fleetgate.coupling.meeting import Meeting, Stage
from fleetgate.coupling.problem import Account, Flags, Rows
from fleetgate.rpc import codecs, versions
from fleetgate.rpc.channels import CALL_SECONDS, Peer, serving
from fleetgate.rpc.guard import Guard
from fleetgate.rpc.security import Security
from fleetgate.rpc.v1 import coupling_pb2 as pb
from fleetgate.rpc.v1 import coupling_pb2_grpc as stubs
from fleetgate.store.lifecycle import heartbeat

T = TypeVar("T")
_FLOAT = np.dtype("<f8")
_BEAT_SECONDS = 5


def _message(values: Vector) -> pb.Matrix:
    return pb.Matrix(columns=values.shape[1], values=values.astype(_FLOAT).tobytes())


def _pieces(values: Vector) -> list[pb.Matrix]:
    whole = _message(values)
    return [pb.Matrix(columns=whole.columns, values=piece) for piece in codecs.at_least_one_piece(whole.values)]


def _matrix(pieces: Iterable[pb.Matrix], widest: int = MAX_LATENTS) -> Vector:
    rest = iter(pieces)
    first, limit = next(rest, pb.Matrix()), MAX_ROWS * widest * _FLOAT.itemsize
    data = codecs.join_chunks((piece.values for piece in itertools.chain([first], rest)), limit)
    if not 1 <= first.columns <= widest or len(data) > limit or len(data) % (first.columns * _FLOAT.itemsize):
        raise InputError(f"{len(data):,} bytes in {first.columns} columns are no whole rows of 1 to {widest} numbers")
    return np.frombuffer(data, _FLOAT).reshape(-1, first.columns).astype(np.float64)


class CouplingServicer(stubs.CouplingServiceServicer):
    def __init__(self, meeting: Meeting, guard: Guard) -> None:
        self._meeting, self._guard = meeting, guard

    def register(self, server: grpc.Server) -> None:
        stubs.add_CouplingServiceServicer_to_server(self, server)

    @contextmanager
    def _turn(self, client_id: int, ticket: str, context: grpc.ServicerContext) -> Iterator[int]:
        with (
            self._guard.admit(context, "client", [client_id]),
            self._meeting.turn(client_id, ticket) as number,
            np.errstate(all="ignore"),
        ):
            yield number

    def Enter(self, request: pb.EnterRequest, context: grpc.ServicerContext) -> pb.EnterResponse:
        meeting = self._meeting
        with self._guard.admit(context, "client") as caller:
            versions.check(request, context)
            caller.speaks_for([client_id := meeting.id_of(request.name)])
            return pb.EnterResponse(
                client_id=client_id,
                ticket=meeting.join(request.name),
                number=meeting.names.index(request.name),
                config=json.dumps(meeting.config.model_dump(mode="json", exclude=set(CLIENTS_KEYS))),
            )

    def Await(self, request: pb.AwaitRequest, context: grpc.ServicerContext) -> pb.AwaitResponse:
        with self._guard.admit(context, "client", [request.client_id]):
            reached = self._meeting.reached(request.client_id, request.ticket, request.stage)
            return pb.AwaitResponse(reached=reached, run_id=self._meeting.run_id)

    def Offer(self, request_iterator: Iterator[pb.OfferRequest], context: grpc.ServicerContext) -> pb.OfferResponse:
        with self._guard.admit(context, "client") as caller:
            first = next(request_iterator, pb.OfferRequest())
            caller.speaks_for([first.client_id])
            times = _matrix((request.stamps for request in itertools.chain([first], request_iterator)), 1)
            (stamps := Stamps(times[:, 0], first.clock)).check()
            with self._meeting.turn(first.client_id, first.ticket) as number:
                self._meeting.stamps[self._meeting.names[number]] = stamps
        return pb.OfferResponse()

    def Align(self, request: pb.AlignRequest, context: grpc.ServicerContext) -> Iterator[pb.AlignResponse]:
        with self._turn(request.client_id, request.ticket, context) as number:
            rows = np.column_stack([self._meeting.rows(number), self._meeting.server.timeline.follows])
        return (pb.AlignResponse(rows=piece) for piece in _pieces(rows))

    def Introduce(
        self, request_iterator: Iterator[pb.IntroduceRequest], context: grpc.ServicerContext
    ) -> pb.IntroduceResponse:
        with self._guard.admit(context, "client") as caller:
            first = next(request_iterator, pb.IntroduceRequest())
            versions.check(first, context)
            caller.speaks_for([first.client_id])
            states = _matrix(request.states for request in itertools.chain([first], request_iterator))
            with self._meeting.turn(first.client_id, first.ticket) as number:
                self._meeting.server.introduce(number, states)
        return pb.IntroduceResponse()

    def Exchange(self, request: pb.ExchangeRequest, context: grpc.ServicerContext) -> pb.ExchangeResponse:
        with self._turn(request.client_id, request.ticket, context) as number:
            gradient = self._meeting.server.exchange(number, request.round, _matrix([request.predictions]))
        return pb.ExchangeResponse(gradient=_message(gradient))

    def Predict(self, request: pb.PredictRequest, context: grpc.ServicerContext) -> Iterator[pb.PredictResponse]:
        with self._turn(request.client_id, request.ticket, context) as number:
            predicted = self._meeting.server.predictions(number)
        return (pb.PredictResponse(predictions=piece) for piece in _pieces(predicted))

    def Account(self, request: pb.AccountRequest, context: grpc.ServicerContext) -> pb.AccountResponse:
        with self._turn(request.client_id, request.ticket, context) as number:
            account = Account(list(request.columns), list(request.errors), request.estimator, request.sha256)
            self._meeting.server.report(number, account)
        return pb.AccountResponse()


@contextmanager
def serving_clients(meeting: Meeting, address: str, security: Security) -> Iterator[str]:
    # Each client has a call under way and its sign of life, and a replaced one may have left a call behind.
    with serving(address, CouplingServicer(meeting, Guard(security)).register, 3 * len(meeting.ids), security) as bound:
        yield bound


class RemoteServer:
    """The server, for the client that joins it by this name. No call is repeated: a client that fails joins again."""

    def __init__(self, peer: Peer, name: str) -> None:
        self._peer = peer
        joined = self._call(lambda stub: stub.Enter(versions.stamp(pb.EnterRequest(name=name)), CALL_SECONDS))
        self.number, self._id, self._ticket = joined.number, joined.client_id, joined.ticket
        try:
            keys = dict(json.loads(joined.config))
        except (TypeError, ValueError, RecursionError):
            raise InputError(f"the server at {peer.address} sent no config") from None
        self.config = validated(CouplingConfig, keys, "config from the server")

    @contextmanager
    def alive(self) -> Iterator[None]:
        """Give signs of life, so that the server can tell a slow client from a lost one."""

        def beat() -> None:
            with suppress(FleetgateError):  # the next real call will fail too
                self._await(Stage.JOINED, _BEAT_SECONDS)

        with heartbeat(beat):
            yield

    def wait_until(self, stage: Stage) -> str:
        """Returns the fit's id, once that is stored."""
        while not (answer := self._await(stage, CALL_SECONDS)).reached:
            pass
        return answer.run_id

    def align(self, stamps: Stamps) -> tuple[Rows, Flags]:
        """Which of these stamps all clients share, and which of those follow without a gap."""
        offers = [
            pb.OfferRequest(client_id=self._id, ticket=self._ticket, clock=stamps.clock, stamps=piece)
            for piece in _pieces(stamps.times[:, None])
        ]
        self._call(lambda stub: stub.Offer(iter(offers), CALL_SECONDS))
        self.wait_until(Stage.ALIGNED)
        request = pb.AlignRequest(client_id=self._id, ticket=self._ticket)
        found = self._call(lambda stub: _matrix((each.rows for each in stub.Align(request, CALL_SECONDS)), 2))
        rows = found[:, 0]
        if not (np.isin(rows, np.arange(len(stamps.times))).all() and (np.diff(rows) > 0).all()):
            raise InputError(f"the server at {self._peer.address} asks for rows that were not offered")
        return rows.astype(np.intp), found[:, -1] > 0

    def introduce(self, client: int, states: Vector) -> None:
        requests = [
            pb.IntroduceRequest(client_id=self._id, ticket=self._ticket, states=piece) for piece in _pieces(states)
        ]
        versions.stamp(requests[0])
        self._call(lambda stub: stub.Introduce(iter(requests), CALL_SECONDS))
        self.wait_until(Stage.INTRODUCED)

    def exchange(self, client: int, round_: int, predicted: Vector) -> Vector:
        request = pb.ExchangeRequest(
            client_id=self._id, ticket=self._ticket, round=round_, predictions=_message(predicted)
        )
        return _matrix([self._call(lambda stub: stub.Exchange(request, CALL_SECONDS)).gradient])

    def predictions(self, client: int) -> Vector:
        request = pb.PredictRequest(client_id=self._id, ticket=self._ticket)
        return self._call(
            lambda stub: _matrix((each.predictions for each in stub.Predict(request, CALL_SECONDS)), 2 * MAX_LATENTS)
        )

    def report(self, client: int, account: Account) -> None:
        request = pb.AccountRequest(client_id=self._id, ticket=self._ticket, **account._asdict())
        self._call(lambda stub: stub.Account(request, CALL_SECONDS))

    def _await(self, stage: Stage, seconds: float) -> pb.AwaitResponse:
        request = pb.AwaitRequest(client_id=self._id, ticket=self._ticket, stage=stage)
        return self._call(lambda stub: stub.Await(request, seconds))

    def _call(self, call: Callable[[stubs.CouplingServiceStub], T]) -> T:
        return self._peer.call(stubs.CouplingServiceStub, call, "the server")
