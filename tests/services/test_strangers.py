"""Masking, barring and a site's demands, between services under mutual TLS."""

import pytest

from fleetgate.audit.auditor import audit
from fleetgate.core.errors import InputError
from fleetgate.rpc.authority import Authority
from fleetgate.rpc.identity import Identity
from fleetgate.rpc.security import Security
from fleetgate.rpc.signing import signer
from support.federation import jump_config
from support.processes import fleetgate_json
from support.services import Deployment, Pki


def test_a_masked_run_outlives_its_aggregator_and_a_barred_site_and_a_plain_run_is_refused(tmp_path):
    with Deployment(tmp_path) as up:
        sites = [up.site(ids, REQUIRE_MASKING=1) for ids in ("0-4", "5-6")]
        up.with_checkpoints(up.aggregator)
        up.hold_at("1 accept")  # by when the round's sum has been opened
        for service in (up.evaluator, up.aggregator, *sites):
            service.start()
        up.until(lambda status: True)
        run_id = up.submit(jump_config("clients=7", "rounds=2", "privacy.secure_aggregation=true"))
        assert up.reaches("1 accept")
        assert fleetgate_json("bar", run_id, "5-6", "--reason=a test", *up.operator_flags) == {"barred": [5, 6]}
        up.aggregator.kill()
        up.hold_at("none")
        up.aggregator.start()
        up.until(lambda status: status["status"] == "completed")

        store = up.catalog.find(run_id)
        assert [row["absent"] for row in store.summaries()] == [[], [5, 6]]
        assert sites[0].said("already part of a sum with other weights")
        assert audit(store)["verdict"] == "passed"

        up.submit(jump_config("clients=7", "rounds=1"))
        assert "its site requires masking" in up.until(lambda status: status["status"] == "failed")["reason"]


def test_a_signature_counts_only_from_a_trusted_certificate_for_that_client(tmp_path):
    pki = Pki(tmp_path)
    Authority.create(tmp_path / "other").issue(tmp_path / "stranger", Identity("client", frozenset([0])))
    ours, theirs = signer(pki.security("client", "0-1")), signer(pki.security("client", "2"))
    ours.verify(2, theirs.certificate, b"keys", theirs.sign(b"keys"))
    for author, client, message, words in (
        (theirs, 2, b"other keys", "did not sign this"),
        (theirs, 1, b"keys", "is for client 2"),
        (signer(pki.security("aggregator")), 0, b"keys", "is for aggregator"),
        (signer(Security(tmp_path / "stranger")), 0, b"keys", "not from a trusted authority"),
    ):
        with pytest.raises(InputError, match=words):
            ours.verify(client, author.certificate, message, author.sign(b"keys"))
    with pytest.raises(InputError, match="malformed"):
        ours.verify(0, b"", b"keys", b"")
