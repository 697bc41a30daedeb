"""Both ends of EvaluatorService."""

import itertools
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from typing import NamedTuple

import grpc

from fleetgate.errors import InputError
from fleetgate.federation.config import RunConfig
from fleetgate.federation.definition import check_model_fits
from fleetgate.federation.evaluator import PoolEvaluator
from fleetgate.federation.interfaces import OnEpisode
from fleetgate.federation.pool import WorkerPool
from fleetgate.rpc import codecs
from fleetgate.rpc.channels import WIRE_VERSION, answering, check_wire_version, retrying
from fleetgate.rpc.v1 import evaluator_pb2 as pb
from fleetgate.rpc.v1 import evaluator_pb2_grpc as stubs
from fleetgate.sim.episode import EpisodeKey, EpisodeResult
from fleetgate.sim.model import MAX_MODEL_BYTES, Model, check_shapes, decode_model, decode_tensors, encode_tensors

MAX_EPISODES_PER_CALL = 2_000_000


class _Job(NamedTuple):
    evaluator: PoolEvaluator
    model: Model
    episodes: list[EpisodeKey]
    engine: str


class EvaluatorServicer(stubs.EvaluatorServiceServicer):
    def __init__(self, pool: WorkerPool) -> None:
        self._pool = pool

    def register(self, server: grpc.Server) -> None:
        stubs.add_EvaluatorServiceServicer_to_server(self, server)

    def Evaluate(
        self, request_iterator: Iterator[pb.EvaluateRequest], context: grpc.ServicerContext
    ) -> Iterator[pb.EvaluateResponse]:
        with answering(context):
            job = self._read((request.part for request in request_iterator), context)
            with closing(job.evaluator.batches(job.model, job.episodes, job.engine)) as batches:
                for batch in batches:
                    yield pb.EvaluateResponse(results=map(codecs.encode_result, batch))

    def FineTune(
        self, request_iterator: Iterator[pb.FineTuneRequest], context: grpc.ServicerContext
    ) -> Iterator[pb.FineTuneResponse]:
        with answering(context):
            job = self._read((request.part for request in request_iterator), context)
            tuned, results = job.evaluator.finetune(job.model, job.episodes)
        for result in results:
            yield pb.FineTuneResponse(results=[codecs.encode_result(result)])
        for chunk in codecs.pieces(encode_tensors(tuned.parameters), codecs.CHUNK_BYTES):
            yield pb.FineTuneResponse(chunk=chunk)

    def _read(self, parts: Iterator[pb.JobPart], context: grpc.ServicerContext) -> _Job:
        first = next(parts, pb.JobPart())
        check_wire_version(first.wire_version, context)
        config, blob = codecs.decode_config(first.config_json), bytearray()
        episodes: list[EpisodeKey] = []
        for part in itertools.chain([first], parts):
            blob += part.model_chunk
            episodes += [EpisodeKey(key.scenario, key.seed) for key in part.episodes]
            if len(blob) > MAX_MODEL_BYTES or len(episodes) > MAX_EPISODES_PER_CALL:
                raise InputError(
                    f"a call may hold {MAX_MODEL_BYTES:,} bytes of model and {MAX_EPISODES_PER_CALL:,} episodes"
                )
        if not episodes:
            raise InputError("the call names no episodes")
        model = decode_model(bytes(blob), "in the call")
        check_model_fits(model, config.build_task(), "in the call")
        self._pool.limits = config.operation
        return _Job(PoolEvaluator(config, self._pool), model, episodes, first.engine or config.engine)


class RemoteEvaluator:
    """Implements `Evaluator` over one or more replicas, which share each call's episodes."""

    def __init__(self, config: RunConfig, channels: Sequence[grpc.Channel]) -> None:
        self._config = config
        self._replicas = [stubs.EvaluatorServiceStub(channel) for channel in channels]

    def evaluate(
        self, model: Model, episodes: Sequence[EpisodeKey], engine: str, on_episode: OnEpisode
    ) -> list[EpisodeResult]:
        count = len(self._replicas)

        def run_shard(replica: int) -> list[EpisodeResult]:
            shard = episodes[replica::count]
            results: list[EpisodeResult] = []

            def fetch_rest() -> None:
                if rest := shard[len(results) :]:
                    requests = (pb.EvaluateRequest(part=part) for part in self._parts(model, rest, engine))
                    for response in self._replicas[replica].Evaluate(requests):
                        for result in map(codecs.decode_result, response.results):
                            results.append(result)
                            on_episode(result)

            retrying(fetch_rest, "the evaluator", self._config.operation.evaluator_deadline, lambda: len(results))
            return results

        with ThreadPoolExecutor(count) as threads:
            shards = list(threads.map(run_shard, range(count)))
        return [result for row in itertools.zip_longest(*shards) for result in row if result]

    def finetune(self, model: Model, episodes: Sequence[EpisodeKey]) -> tuple[Model, list[EpisodeResult]]:
        def call() -> list[pb.FineTuneResponse]:
            return list(
                self._replicas[0].FineTune(pb.FineTuneRequest(part=part) for part in self._parts(model, episodes))
            )

        responses = retrying(call, "the evaluator", self._config.operation.evaluator_deadline)
        parameters = decode_tensors(b"".join(response.chunk for response in responses))
        check_shapes(parameters, model.shapes)
        results = [codecs.decode_result(result) for response in responses for result in response.results]
        return model.with_parameters(parameters), results

    def _parts(self, model: Model, episodes: Sequence[EpisodeKey], engine: str = "") -> Iterator[pb.JobPart]:
        yield pb.JobPart(wire_version=WIRE_VERSION, config_json=codecs.encode_config(self._config), engine=engine)
        for chunk in codecs.pieces(model.blob, codecs.CHUNK_BYTES):
            yield pb.JobPart(model_chunk=chunk)
        for keys in codecs.pieces(episodes, codecs.EPISODES_PER_MESSAGE):
            yield pb.JobPart(episodes=[pb.EpisodeKey(**key._asdict()) for key in keys])
