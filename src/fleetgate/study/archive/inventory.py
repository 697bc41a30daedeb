"""Which files belong to a study. They are found from its log and records, so a user's other files never count."""

from collections.abc import Iterator, Sequence

from fleetgate.store.contents import published_blobs
from fleetgate.store.embedded import DATABASE, EmbeddedStore
from fleetgate.store.records import RoundRecord
from fleetgate.study import journal
from fleetgate.study.execution.attempts import attempts_file
from fleetgate.study.execution.results import IndexEntry, Results
from fleetgate.study.folder import MARKER, PLAN, RESULTS, RUNS, VALIDATION, Study, find_store
from fleetgate.study.journal import logged_models
from fleetgate.study.plan.design import designs
from fleetgate.study.plan.pilot_record import PilotOutcome
from fleetgate.study.plan.user_code import rule_files


def pilot_outcomes(study: Study) -> list[PilotOutcome]:
    """Those that an amendment undid, too."""
    return [study.read(name, PilotOutcome) for name in journal.files_of(study, "pilot") if name.startswith("pilots/")]


def evaluations(study: Study) -> list[IndexEntry]:
    logged = journal.recorded_files(journal.entries(study))
    return [e for name in (RESULTS, VALIDATION) if name in logged for e in study.read(name, Results).evaluations]


def run_names(study: Study) -> list[str]:
    """Every run that finished, and those that a pilot played in part."""
    piloted = (run for outcome in pilot_outcomes(study) for run in outcome.runs)
    return list(dict.fromkeys([*logged_models(journal.entries(study)), *piloted]))


def needed_blobs(store: EmbeddedStore, records: Sequence[RoundRecord]) -> set[str]:
    """theta_0, the releases, the last models and the server's episodes: all that an audit or a table reads."""
    kept = [*(record for record in records if record.summary.get("release_outcome") == "RELEASE"), *records[-1:]]
    episodes = (record.episodes_sha256 for record in records)
    return {store.header.initial_model_sha256, *episodes}.union(*map(published_blobs, kept))


def other_blobs(store: EmbeddedStore, records: Sequence[RoundRecord]) -> set[str]:
    """The intermediate models that have not been pruned."""
    models = {sha256 for record in records for sha256 in record.models.values()} - needed_blobs(store, records)
    return {sha256 for sha256 in models if store.blob_size(sha256) is not None}


def study_files(study: Study, *, thin: bool) -> Iterator[str]:
    yield from (MARKER, PLAN, journal.LOG, *journal.recorded_files(journal.entries(study)))
    yield from (evaluation.file for evaluation in evaluations(study))
    yield from (file for outcome in pilot_outcomes(study) for file in outcome.episodes)
    slots = [slot for design in designs(study) for slot in design.slots]
    optional = [journal.DEVIATIONS, *(name for slot in slots for name in rule_files(study.folder, slot.run_config))]
    for run in dict.fromkeys([*run_names(study), *(slot.run for slot in slots)]):
        optional.append(attempts_file(run))
        if store := find_store(study, run):
            records = store.rounds(columns=())
            blobs = needed_blobs(store, records) | (set() if thin else other_blobs(store, records))
            names = (DATABASE, *store.documents(), *(f"blobs/{sha256}" for sha256 in blobs))
            yield from (f"{RUNS}/{run}/{name}" for name in names)
    yield from filter(study.has, optional)
