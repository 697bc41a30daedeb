"""Both ends of OperatorService."""

import itertools
import json
import logging
import threading
from collections.abc import Callable, Collection, Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

import grpc

from fleetgate.core.errors import InputError
from fleetgate.federation.config import RunConfig
from fleetgate.federation.config_file import check_federation
from fleetgate.federation.continuation import earlier_models
from fleetgate.federation.definition import define_run
from fleetgate.federation.server import orders
from fleetgate.federation.server.dispatch import Dispatcher
from fleetgate.federation.server.status import service_status
from fleetgate.policy.model import MAX_MODEL_BYTES, Model, decode_model
from fleetgate.rpc import codecs, versions
from fleetgate.rpc.channels import CALL_SECONDS, Peer, retrying
from fleetgate.rpc.guard import Caller, Guard
from fleetgate.rpc.v1 import operator_pb2 as pb
from fleetgate.rpc.v1 import operator_pb2_grpc as stubs
from fleetgate.store.barring import bar, barred
from fleetgate.store.catalog import check_reachable

T = TypeVar("T")
_PATIENCE_SECONDS = 5
log = logging.getLogger(__name__)


class OperatorServicer(stubs.OperatorServiceServicer):
    def __init__(self, dispatcher: Dispatcher, rule_folders: Sequence[Path], guard: Guard) -> None:
        self._dispatcher, self._catalog = dispatcher, dispatcher.catalog
        self._rule_folders, self._guard = rule_folders, guard
        self._one_at_a_time = threading.Lock()

    def register(self, server: grpc.Server) -> None:
        stubs.add_OperatorServiceServicer_to_server(self, server)

    def Submit(self, request_iterator: Iterator[pb.SubmitRequest], context: grpc.ServicerContext) -> pb.SubmitResponse:
        with self._guard.admit(context, "operator") as caller:
            first = next(request_iterator, pb.SubmitRequest())
            versions.check(first, context)
            chunks = (request.model_chunk for request in itertools.chain([first], request_iterator))
            blob = codecs.join_chunks(chunks, MAX_MODEL_BYTES)
            if len(blob) > MAX_MODEL_BYTES:
                raise InputError(f"a model may be up to {MAX_MODEL_BYTES:,} bytes")
            config = codecs.decode_config(first.config_json)
            definition = define_run(
                config, self._rule_folders, decode_model(blob, "in the call"), self._earlier(config)
            )
            run_id = definition.header.run_id
            self._order(caller, "submit", run_id, lambda: orders.submit(self._catalog, definition, context.peer()))
        return pb.SubmitResponse(run_id=run_id)

    def Resume(self, request: pb.ResumeRequest, context: grpc.ServicerContext) -> pb.ResumeResponse:
        with self._guard.admit(context, "operator") as caller:
            run_id, by = request.run_id, context.peer()
            self._order(caller, "resume", run_id, lambda: orders.resume(self._catalog, run_id, request.overrides, by))
        return pb.ResumeResponse()

    def Stop(self, request: pb.StopRequest, context: grpc.ServicerContext) -> pb.StopResponse:
        with self._guard.admit(context, "operator") as caller:
            self._order(caller, "stop", request.run_id, lambda: orders.stop(self._catalog, request.run_id))
        return pb.StopResponse()

    def Bar(self, request: pb.BarRequest, context: grpc.ServicerContext) -> pb.BarResponse:
        with self._guard.admit(context, "operator") as caller:
            check_reachable(self._catalog)
            store = orders.find_run(self._catalog, request.run_id)
            check_federation(store.header)
            act = partial(bar, store, set(request.client_ids), request.reason, lift=request.lift, by=context.peer())
            self._order(caller, "bar", request.run_id, act)
            return pb.BarResponse(client_ids=barred(store))

    def Status(self, request: pb.StatusRequest, context: grpc.ServicerContext) -> pb.StatusResponse:
        with self._guard.admit(context, "operator"):
            return pb.StatusResponse(status_json=json.dumps(service_status(self._dispatcher, request.run_id or None)))

    def _earlier(self, config: RunConfig) -> list[Model]:
        if not (config.parent and config.parent.run_id):
            return []
        check_reachable(self._catalog)
        return earlier_models(config.parent, orders.find_run(self._catalog, config.parent.run_id))

    def _order(self, caller: Caller, what: str, run_id: str, act: Callable[[], None]) -> None:
        # An operator is told at once that the store is away, and nothing happens later behind their back.
        check_reachable(self._catalog)
        with self._one_at_a_time:
            act()
        log.info("an operator's order", extra={"order": what, "run_id": run_id, "peer": caller.context.peer()})


class RemoteOperator:
    """Aggregators that share a store are as good as each other, so the first that answers is used."""

    def __init__(self, peers: Sequence[Peer]) -> None:
        self._peers = itertools.cycle(peers)

    def submit(self, config: RunConfig, model: Model) -> str:
        first = versions.stamp(pb.SubmitRequest(config_json=codecs.encode_config(config)))
        requests = [first, *(pb.SubmitRequest(model_chunk=c) for c in codecs.pieces(model.blob, codecs.CHUNK_BYTES))]
        return self._call(lambda stub: stub.Submit(iter(requests), CALL_SECONDS)).run_id

    def resume(self, run_id: str, overrides: Sequence[str]) -> None:
        self._call(lambda stub: stub.Resume(pb.ResumeRequest(run_id=run_id, overrides=overrides), CALL_SECONDS))

    def stop(self, run_id: str) -> None:
        self._call(lambda stub: stub.Stop(pb.StopRequest(run_id=run_id), CALL_SECONDS))

    def bar(self, run_id: str, clients: Collection[int], reason: str, lift: bool) -> list[int]:
        request = pb.BarRequest(run_id=run_id, client_ids=clients, reason=reason, lift=lift)
        return list(self._call(lambda stub: stub.Bar(request, CALL_SECONDS)).client_ids)

    def status(self, run_id: str | None = None) -> dict[str, Any]:
        response = self._call(lambda stub: stub.Status(pb.StatusRequest(run_id=run_id or ""), CALL_SECONDS))
        return dict(json.loads(response.status_json))

    def _call(self, call: Callable[[stubs.OperatorServiceStub], T]) -> T:
        def try_next() -> T:
            return next(self._peers).call(stubs.OperatorServiceStub, call, "the aggregator")

        return retrying(try_next, _PATIENCE_SECONDS)
