"""The coordinator and its peers as real processes, under mutual TLS."""

import signal
from concurrent.futures import ThreadPoolExecutor

import grpc
import pytest
from google.protobuf.descriptor import FieldDescriptor

from fleetgate.core.errors import InputError
from fleetgate.federation.interfaces import PeerAwayError
from fleetgate.peer.checkpoints import Checkpoints
from fleetgate.peer.coordinator import Coordinator
from fleetgate.peer.inprocess import unstored
from fleetgate.peer.messages import CheckIn
from fleetgate.peer.rendezvous import Rendezvous
from fleetgate.peer.rpc.coordinator import CoordinatorServicer, RemoteCoordinator
from fleetgate.peer.rpc.peer import Neighbours, PeerServicer
from fleetgate.peer.tables import link_rows
from fleetgate.rpc.authority import Authority
from fleetgate.rpc.channels import Peer, serving
from fleetgate.rpc.guard import Guard
from fleetgate.rpc.identity import Identity
from fleetgate.rpc.security import PLAINTEXT, Security
from fleetgate.rpc.v1 import coordinator_pb2
from support.peer import BIN, PeerServices, peer_config
from support.processes import eventually
from support.servers import Server


def links_in(store, round_):
    return {(row["sender"], row["receiver"]): row for row in link_rows(store.rounds(round_, round_ + 1))}


@pytest.mark.long
def test_a_peer_dies_and_rejoins_and_then_the_coordinator_does(tmp_path):
    with PeerServices(tmp_path, "rounds=30000", "gamma=0.7", "operation.silence=3") as up:
        up.start()
        store, victim = up.store, up.peers[2]
        up.round_with(lambda row: not row["flags"])
        victim.kill()
        t = up.round_with(lambda row: row["absent"] == [2]) + 1
        up.round_with(lambda row: row["round"] > t)
        for link, row in links_in(store, t).items():
            assert (row["fate"], row["energy"] > 0) == (("away", False) if 2 in link else ("mixed", True))

        victim.start()
        rejoined = up.round_with(lambda row: "REJOINED" in row["flags"])
        assert not store.rounds(rejoined, rejoined + 1)[0].clients[2]["model_reset"]
        # By its own reports: the round that it first plays may be closing, and is then recorded without it.
        first, *_ = Checkpoints(tmp_path / "state-2", store.header.run_id, 2).reports(range(t + 1, rejoined + 1))
        assert first.from_round < t
        up.round_with(lambda row: not row["flags"])

        up.coordinator.kill()
        t = store.rounds_done()
        assert eventually(lambda: all(list(tmp_path.glob(f"state-{i}/*/*/round-{t + 9}.json")) for i in range(3)))
        # Frozen meanwhile, or they would play thousands of rounds.
        for peer in up.peers:
            peer.process.send_signal(signal.SIGSTOP)
        up.coordinator.start()
        for peer in up.peers:
            peer.process.send_signal(signal.SIGCONT)
        up.round_with(lambda row: row["round"] > t + 9 and not row["flags"])
    kept = store.rounds(t + 2, t + 9)
    assert {tuple(record.summary["flags"]) for record in kept} == {("LINKS_KEPT",)}
    assert len({tuple(links_in(store, record.round)) for record in kept}) == 1
    assert len({tuple(record.state["log_weights"]) for record in kept}) == 1
    assert all(row["links_round"] in (t - 1, t) for record in kept for row in record.clients)


class Wiretap(grpc.ServerInterceptor):
    def __init__(self):
        self.heard = []

    def intercept_service(self, continuation, details):
        handler = continuation(details)

        def read(data):
            return self.heard.append(data) or handler.request_deserializer(data)

        def write(message):
            return self.heard.append(data := handler.response_serializer(message)) or data

        return handler._replace(request_deserializer=read, response_serializer=write)


def test_the_coordinators_traffic_holds_no_parameters(tmp_path):
    config, wiretap, entries = peer_config("servers=2", "gamma=1", "classification.hidden=256"), Wiretap(), []
    rendezvous, server = (
        Rendezvous("run", Coordinator(config)),
        grpc.server(ThreadPoolExecutor(8), interceptors=[wiretap]),
    )
    CoordinatorServicer(lambda: rendezvous, Guard()).register(server)
    command = [BIN / "fleetgate-peer", f"--coordinator=127.0.0.1:{server.add_insecure_port('127.0.0.1:0')}"]
    server.start()
    with (
        Server([*command, "--id=0", "--state=."], tmp_path / "0.log"),
        Server([*command, "--id=1", "--state=."], tmp_path / "1.log"),
    ):
        rendezvous.play(entries.append)
    server.stop(0).wait()
    assert entries == list(unstored(config))

    models = [file.read_bytes() for file in tmp_path.glob("run/*/*.safetensors") if "memory" not in file.name]
    assert len(models) >= 4
    assert max(map(len, wiretap.heard)) < 1000 < 70_000 < min(map(len, models))
    traffic = b"".join(wiretap.heard)
    pieces = {model[at : at + 8] for model in models for at in range(1024, len(model) - 8, 4)} - {bytes(8)}
    assert not pieces & {traffic[at : at + 8] for at in range(len(traffic))}
    fields = [field for kind in coordinator_pb2.DESCRIPTOR.message_types_by_name.values() for field in kind.fields]
    floats = (FieldDescriptor.TYPE_FLOAT, FieldDescriptor.TYPE_DOUBLE)
    assert [f.name for f in fields if f.type == f.TYPE_BYTES or (f.is_repeated and f.type in floats)] == []


def test_a_certificate_speaks_for_its_own_server_and_only_peers_get_models(tmp_path):
    def security(role, *ids):
        authority.issue(folder := tmp_path / f"{role}{ids}", Identity(role, frozenset(ids)), ["127.0.0.1"])
        return Security(folder)

    authority, rendezvous = Authority.create(tmp_path / "ca"), Rendezvous("run", Coordinator(peer_config()))
    coordinator, one, nine = security("coordinator"), security("peer", 1), security("peer", 9)
    with serving(
        "127.0.0.1:0", CoordinatorServicer(lambda: rendezvous, Guard(coordinator)).register, 2, coordinator
    ) as at:
        remote, call = RemoteCoordinator(Peer(at, one)), CheckIn("run", 1, "127.0.0.1:1", 0, [], range(0))
        assert remote.enrol() == ("run", peer_config())
        assert remote.check_in(call, 0).addresses == {1: "127.0.0.1:1"}
        with pytest.raises(InputError, match="may not speak for peer 0"):
            remote.check_in(call._replace(server=0), 0)
        with pytest.raises(InputError, match="there is no server 9"):
            RemoteCoordinator(Peer(at, nine)).check_in(call._replace(server=9), 0)
    with serving("127.0.0.1:0", PeerServicer(lambda: None, Guard(one)).register, 2, one) as at:
        with pytest.raises(InputError, match="role coordinator, and this call needs peer"):
            Neighbours(coordinator).fetch(at, "run", 1, 0)
        with pytest.raises(PeerAwayError, match="failed to connect"):
            Neighbours(PLAINTEXT).fetch(at, "run", 1, 0)
