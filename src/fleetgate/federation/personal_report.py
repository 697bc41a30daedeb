"""Which model each client of a run with personal models is handed, and why."""

from fleetgate.core.errors import InputError
from fleetgate.federation.config import RunConfig
from fleetgate.federation.config_file import stored_config
from fleetgate.policy.model import Model
from fleetgate.store.contents import published_models, round_record
from fleetgate.store.interface import RunStore
from fleetgate.store.records import Row
from fleetgate.store.releases import chosen_round, models_of, releases


def personal_report(store: RunStore, config: RunConfig) -> list[Row] | None:
    """A row for each client, from the run's end on. None in an arm without personal models.

    A personal model was tested against one release. It is withdrawn while a decision by hand puts another there.
    """
    if not config.find_arm().merge.personal:
        return None
    if store.rounds_done() < config.rounds:
        return []
    record, release = round_record(store, config.rounds - 1), releases(store)[-1]
    stands, rows = release.model_sha256 == record.summary["release_sha256"], []
    for test, scenario in zip((record.release or {})["personal"], config.build_task().clients(), strict=True):
        personal = stands and test["outcome"] == "RELEASE"
        handed = test["model_sha256"] if personal else release.model_sha256
        name = None if test["client_id"] in record.state.get("private", ()) else scenario.name
        rows.append(test | {"scenario": name, "personal": personal, "handed_sha256": handed})
    return rows


def chosen(store: RunStore, round_: int | None, client: int | None) -> tuple[int | None, int | None]:
    """The round and client under which the model that a user asked for is stored. Without a round, it is a release."""
    if client is None or (rows := personal_report(store, config := stored_config(store.header))) is None:
        return chosen_round(store, round_), client
    if not 0 <= client < config.client_count:
        raise InputError(f"there is no client {client}: the run has {config.client_count}, counted from 0")
    if round_ not in (None, config.rounds - 1):
        raise InputError(f"personal models are kept of the last round alone, which is {config.rounds - 1}")
    if round_ is not None or (rows and rows[client]["personal"]):
        return config.rounds - 1, client
    return chosen_round(store, None), None


def handed_models(store: RunStore, release: int | None, *, by_client: bool) -> list[Model]:
    """The release, given by its round; or `by_client`, in an arm with personal models, what each client is handed."""
    common, config = models_of(store, release), stored_config(store.header)
    if not (by_client and (rows := personal_report(store, config))):
        return common
    stands = common[0].sha256 == store.summaries()[-1]["release_sha256"]
    passed = (stands and row["outcome"] == "RELEASE" for row in rows)
    return [models_of(store, config.rounds - 1, c)[0] if own else common[0] for c, own in enumerate(passed)]


def working_models(store: RunStore, *, by_client: bool) -> list[Model]:
    """The last round's; or `by_client`, in an arm with personal models, each of those, whatever its test found."""
    if not (by_client and (rows := personal_report(store, stored_config(store.header)))):
        return published_models(store)
    return [models_of(store, store.rounds_done() - 1, row["client_id"])[0] for row in rows]
