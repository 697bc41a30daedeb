"""The aggregator's side of the wire, over real gRPC on loopback."""

import math
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import replace
from types import SimpleNamespace

import grpc
import numpy as np
import pytest
import safetensors.numpy

from fleetgate import __version__
from fleetgate.core.errors import InputError, RunFailedError
from fleetgate.federation.config_file import load_config
from fleetgate.federation.interfaces import Assignment, UploadRefusedError
from fleetgate.federation.server import uploads
from fleetgate.federation.server.inbox import Inbox
from fleetgate.rpc import versions
from fleetgate.rpc.aggregator import AggregatorServicer, RemoteAggregator
from fleetgate.rpc.channels import Peer, serving
from fleetgate.rpc.guard import Guard
from fleetgate.rpc.v1 import aggregator_pb2 as pb
from fleetgate.rpc.v1.aggregator_pb2_grpc import AggregatorServiceStub
from fleetgate.store.lifecycle import DivergedError
from support.federation import honest_upload, jump_config

CONFIG = jump_config("clients=2", "rounds=4")
MODEL = CONFIG.build_task().initial_model(8)
HONEST = [honest_upload(CONFIG, MODEL, client, round_=3, shift=client + 1.0) for client in range(2)]


@contextmanager
def open_round(*overrides, deadline=60, model=MODEL):
    inbox = Inbox("run", jump_config("clients=2", "rounds=4", f"operation.round_deadline={deadline}", *overrides))
    with (
        serving("127.0.0.1:0", AggregatorServicer(lambda: inbox, Guard()).register, 4) as address,
        ThreadPoolExecutor(1) as thread,
    ):
        remote, channel = RemoteAggregator([Peer(address)]), Peer(address).channel()
        remote.join([0])
        gathered = thread.submit(inbox.train, 3, model, lambda *_: None, {})
        offer = remote.poll([0], [])
        try:
            yield SimpleNamespace(remote=remote, gathered=gathered, offer=offer, stub=AggregatorServiceStub(channel))
        finally:
            for client in range(2):
                inbox.report(Assignment("run", 3, client), "fatal", "the test is over")


def with_tensors(**changes):
    tensors = {name: array for name, array in (MODEL.parameters | changes).items() if array is not None}
    return replace(HONEST[0], parameters=safetensors.numpy.save(tensors))


NAN = with_tensors(log_std=np.float32([0, math.nan]))
BAD_UPLOADS = {
    "NaN": (NAN, "non-finite", "'log_std' holds NaN"),
    "infinity": (with_tensors(log_std=np.float32([0, math.inf])), "non-finite", "infinity"),
    "shape": (with_tensors(log_std=np.float32([0, 0, 0])), "misshapen", "has shape (3,), not (2,)"),
    "missing": (with_tensors(log_std=None), "misshapen", "'log_std' is missing"),
    "extra": (with_tensors(observations=np.float32([1])), "misshapen", "not part of the model"),
    "float64": (with_tensors(log_std=np.zeros(2)), "misshapen", "F64"),
    "truncated": (replace(HONEST[0], parameters=HONEST[0].parameters[:-1]), "misshapen", "damaged"),
    "oversized": (replace(HONEST[0], parameters=bytes(50 * 2**20)), "oversized", "exceed"),
    "old round": (replace(HONEST[0], assignment=Assignment("run", 2, 0)), "stale", "round 2"),
    "future round": (replace(HONEST[0], assignment=Assignment("run", 4, 0)), "stale", "round 4"),
    "other run": (replace(HONEST[0], assignment=Assignment("other", 3, 0)), "stale", "'other'"),
    "stranger": (replace(HONEST[0], assignment=Assignment("run", 3, 2)), "unknown-client", "no client 2"),
    "rate over 1": (replace(HONEST[0], sr=1.5), "impossible-rates", "SR 1.5"),
    "negative rate": (replace(HONEST[0], cr=-0.1), "impossible-rates", "CR -0.1"),
    "NaN rate": (replace(HONEST[0], cr=math.nan), "impossible-rates", "CR nan"),
    "no whole count": (replace(HONEST[0], sr=0.55), "impossible-rates", "no share of 10 episodes"),
    "sum over 1": (replace(HONEST[0], sr=0.7), "impossible-rates", "SR + CR exceeds 1"),
    "V unasked": (replace(HONEST[0], v=0.0), "impossible-rates", "has no V"),
    "false D": (replace(HONEST[0], d=0.9), "impossible-rates", "D is 0.9"),
}


@pytest.mark.parametrize(("upload", "refusal", "detail"), BAD_UPLOADS.values(), ids=BAD_UPLOADS)
def test_a_bad_upload_is_refused_with_its_reason_and_never_reaches_the_model(upload, refusal, detail):
    with open_round() as round_:
        with pytest.raises(UploadRefusedError) as refused:
            round_.remote.upload(upload)
        assert refused.value.refusal == refusal
        assert detail in refused.value.detail
        # In the other order than their ids.
        assert [round_.remote.upload(honest) for honest in reversed(HONEST)] == [True, True]
        for shift, contribution in enumerate(round_.gathered.result(), start=1):
            np.testing.assert_array_equal(
                contribution.update.parameters["log_std"], MODEL.parameters["log_std"] + shift
            )


@pytest.mark.parametrize(("v", "detail"), [(None, "V is missing"), (0.7, "V \\+ CR exceeds 1")])
def test_a_task_with_violations_needs_a_possible_v(v, detail):
    expected = (load_config(None, "smoke", ["scoring.episodes=10"]), MODEL.parameters, 0.0)
    assert list(uploads.checked(replace(HONEST[0], v=0.6), *expected).rates.values()) == [0.6, 0.4, 0.6]
    with pytest.raises(UploadRefusedError, match=detail):
        uploads.checked(replace(HONEST[0], v=v), *expected)


def test_a_repeated_upload_counts_once_and_a_changed_one_not_at_all():
    with open_round() as round_:
        assert [round_.remote.upload(HONEST[0]) for _ in range(3)] == [True, False, False]
        with pytest.raises(UploadRefusedError, match="conflict"):
            round_.remote.upload(replace(HONEST[0], sr=0.5))
        assert not round_.gathered.done()
        round_.remote.upload(HONEST[1])
        assert [list(c.update.rates.values()) for c in round_.gathered.result()] == [[0.6, 0.4]] * 2
        assert round_.remote.upload(HONEST[1]) is False


def test_work_is_offered_again_only_to_a_client_that_lost_it():
    with open_round() as round_:
        assert round_.offer.assignments == [Assignment("run", 3, 0)]
        assert round_.remote.poll([0, 1], round_.offer.assignments).assignments == [Assignment("run", 3, 1)]
        assert round_.remote.poll([0], []) == round_.offer
        for honest in HONEST:
            round_.remote.upload(honest)
        assert [contribution.attempts for contribution in round_.gathered.result()] == [2, 1]


def test_non_finite_again_on_a_retry_is_divergence_but_a_resend_is_not():
    with open_round("operation.min_clients=all") as round_:
        for retry in (False, False, True):
            assert not round_.gathered.done()
            if retry:
                round_.remote.poll([0], [])
            with pytest.raises(UploadRefusedError):
                round_.remote.upload(NAN)
        assert isinstance(round_.gathered.exception(), DivergedError)


def test_a_client_that_keeps_failing_fails_the_run_by_name():
    with open_round() as round_:
        for _ in range(3):
            round_.remote.report(round_.remote.poll([1], []).assignments[0], "failed", "out of memory")
        with pytest.raises(RunFailedError, match=r"client 1 \(train/01\) failed in round 3: out of memory"):
            round_.gathered.result()


def test_past_the_deadline_the_missing_client_is_named_and_comes_too_late():
    with open_round(deadline=2) as round_:
        round_.remote.upload(HONEST[0])
        with pytest.raises(RunFailedError, match=r"deadline of 2 s without client 1 \(train/01\), never heard from"):
            round_.gathered.result()
        with pytest.raises(UploadRefusedError, match="stale: round 3 is closed"):
            round_.remote.upload(HONEST[1])


def test_telemetry_cannot_pass_for_the_servers_own_columns():
    with open_round() as round_:
        sent = {"train_steps": 5, "weight": 1, "v": 0, "=cmd()": 1, "loss": math.nan}
        round_.remote.telemetry(HONEST[0].assignment, sent)
        for honest in HONEST:
            round_.remote.upload(honest)
        assert round_.gathered.result()[0].telemetry == {"train_steps": 5}


def test_a_model_past_grpcs_message_limit_goes_both_ways_in_chunks():
    large = CONFIG.build_task().initial_model(700)
    assert len(large.blob) > 4 * 2**20
    with open_round(model=large) as round_:
        assert round_.remote.model(round_.offer.model_sha256) == large.blob
        assert round_.remote.upload(honest_upload(CONFIG, large, 0, round_=3))


@pytest.mark.parametrize(("stated", "named"), [("", "0.1.0"), ("9.9", "9.9")])
def test_a_site_of_another_release_is_refused_by_name(stated, named):
    words = f"runs Fleetgate {__version__}, and its caller {named}"
    with open_round() as round_:
        with pytest.raises(grpc.RpcError, match=words):
            round_.stub.Join(pb.JoinRequest(release=stated, wire_version=1))
        with pytest.raises(grpc.RpcError, match=words):
            round_.stub.Poll(pb.PollRequest(release=stated, run_id="run", client_ids=[0]))


def test_an_aggregator_of_0_1_0_is_named_in_its_refusal():
    class Old(AggregatorServicer):
        def Join(self, request, context):
            why = f"wire version {request.wire_version} was offered; this end has 1. Upgrade the older of the two"
            context.abort(grpc.StatusCode.FAILED_PRECONDITION, why)

    with (
        serving("127.0.0.1:0", Old(lambda: None, Guard()).register, 1) as address,
        pytest.raises(InputError, match=f"runs Fleetgate 0.1.0, and its caller {__version__}"),
    ):
        RemoteAggregator([Peer(address)]).join([])


def test_joining_is_refused_for_another_version_or_an_unknown_id():
    with open_round() as round_:
        for what, ours in (("wire", 2), ("protocol", 1), ("generator", 1)):
            request = versions.stamp(pb.JoinRequest())
            setattr(request, f"{what}_version", 3)
            with pytest.raises(grpc.RpcError, match=f"{what} version 3 was offered; this end has {ours}"):
                round_.stub.Join(request)
        with pytest.raises(InputError, match="no client 7"):
            round_.remote.join([7])
        with pytest.raises(grpc.RpcError, match="must begin with its header"):
            round_.stub.Upload(iter([pb.UploadRequest(chunk=b"x")]))


@pytest.mark.parametrize("address", ["0.0.0.0:0", "example.invalid:7000", "[::]:0"])
def test_plaintext_is_refused_beyond_loopback(address):
    with pytest.raises(InputError, match="plaintext works only on loopback"):
        Peer(address)
