"""The lock: what it shows first, and the bundle that it writes."""

from importlib import metadata
from typing import NamedTuple

from fleetgate.core.environment import environment
from fleetgate.core.files import write_atomic
from fleetgate.federation.config import BUILTIN_MODEL, RunConfig
from fleetgate.federation.config_file import stored_config
from fleetgate.federation.report_card import paired_differences
from fleetgate.federation.seeds import DOCUMENT as SEED_PLAN
from fleetgate.learn.fleet.learner import FleetPpo
from fleetgate.policy.model import Model, read_model
from fleetgate.sim.driving.shipped import SHIPPED_MODELS
from fleetgate.stats.seed_table import METRIC_NAMES
from fleetgate.store.contents import published_models
from fleetgate.store.embedded import EmbeddedStore
from fleetgate.store.verdicts import MANIFEST
from fleetgate.study import journal
from fleetgate.study.execution.evaluation import Evaluation
from fleetgate.study.execution.runner import StudyRunner
from fleetgate.study.folder import LOCK, PLAN, Study, find_store
from fleetgate.study.pilots.stages import read_plan
from fleetgate.study.plan.claims import described
from fleetgate.study.plan.conditions import code_listing, code_sha256, differences
from fleetgate.study.plan.configs import define, starting_model
from fleetgate.study.plan.design import Design, Gap, Lock
from fleetgate.study.plan.documents import analysis_plan
from fleetgate.study.plan.draft import draft_design
from fleetgate.study.plan.guards import check_record
from fleetgate.study.plan.pilot_record import PilotOutcome, check_frozen, decided_keys, outcomes, planned_stages
from fleetgate.study.plan.suites import engine_of_tests
from fleetgate.study.plan.user_code import rule_files

ANALYSIS_PLAN = "ANALYSIS_PLAN.md"
_BUNDLE = LOCK.partition("/")[0]
_ANALYSIS_PACKAGES = ("statsmodels", "scikit-learn", "matplotlib")


class LockProposal(NamedTuple):
    design: Design
    plan_file: bytes
    accept_share: dict[str, float]  # in P2
    gaps: list[Gap]
    since_pilots: list[str]  # how the code or the machine has changed


def propose_lock(runner: StudyRunner) -> LockProposal:
    study = runner.study
    log = check_record(study)
    if journal.files_of(study, "lock"):
        raise journal.refusal(study, "the study is already locked; `fleetgate study amend` records a change")
    if study.has(LOCK) and any(find_store(study, slot.run) for slot in study.read(LOCK, Lock).design.slots):
        raise journal.refusal(study, f"{LOCK} and its runs exist, but the log has no lock; restore {journal.LOG}")
    plan_file, plan, pilots = study.read_bytes(PLAN), read_plan(study), outcomes(study)
    check_frozen(study, plan)
    if due := [name for name in planned_stages(plan) if name not in pilots]:
        raise journal.refusal(study, f"the lock follows the pilots; `fleetgate study run` plays {', '.join(due)}")
    design = draft_design(study, plan, pilots, decided_keys(pilots), runner.executor.conditions())
    p2 = pilots.get("p2", PilotOutcome())
    played = {e.details["stage"]: e.details["conditions"] for e in log if e.event == "pilot"}
    since = dict.fromkeys(change for name in pilots for change in differences(played[name], design.conditions))
    return LockProposal(design, plan_file, p2.accept_share, _gaps(runner, design, p2), list(since))


def _model_for_gaps(study: Study, config: RunConfig, p2: PilotOutcome) -> tuple[str, list[Model]]:
    """Of the models that exist before the lock, the one most like the final ones, and its name."""
    if not p2.runs:
        if config.initial_model == BUILTIN_MODEL and isinstance(config.find_arm().learner, FleetPpo):
            return "pretrained", [read_model(SHIPPED_MODELS["pretrained"])]  # a random start hardly moves
        return "theta_0", [starting_model(study, config)]
    stores = [EmbeddedStore(study.run_folder(name)) for name in p2.runs]
    store = next((store for store in stores if stored_config(store.header).arm == "E6"), stores[0])
    return f"the final model of P2's {store.header.run_id}", published_models(store)


def _gaps(runner: StudyRunner, design: Design, p2: PilotOutcome) -> list[Gap]:
    config = design.slots[0].run_config.model_copy(
        update={"namespace": "pilot", "clients": RunConfig(format_version=1).clients}
    )
    engines = (config.engine, config.acceptance_engine, engine_of_tests(design.plan, config))
    each = design.plan.cross_check.gap_episodes
    if not (config.task == "driving" and "twin" in engines and each):
        return []
    name, models = _model_for_gaps(runner.study, config, p2)
    evaluations = [Evaluation.on(config, models, "train", each, engine) for engine in ("twin", "metadrive")]
    twin, metadrive = (driven.episodes for driven in runner.evaluate("the gap to MetaDrive", evaluations))
    gap = paired_differences(twin, metadrive)
    margins = [(f"non-inferiority of {METRIC_NAMES[m]}", size, m) for m, size in design.analysis.margins.items()]
    margins.append(("PASS's eps_c", config.acceptance.eps_c, "c_ind"))
    intervals, episodes = gap["intervals_95"], len(twin)
    return [
        Gap(margin=what, size=size, metric=m, gap=gap[m], interval=intervals[m], episodes=episodes, model=name)
        for what, size, m in margins
    ]


def _bundle(study: Study, proposal: LockProposal) -> dict[str, bytes]:
    """Every file but the analysis plan and the lock itself. What differs between arms gets the arm's label."""
    files = {PLAN: proposal.plan_file, "code.sha256": (code_listing("algorithm") + code_listing("analysis")).encode()}
    files |= {name: study.read_bytes(name) for name in journal.files_of(study, "pilot-plan") if name.endswith(".md")}
    seed_plans, kinds = [], (MANIFEST, "theta_0.safetensors", "rule_source.txt")
    for slot in proposal.design.slots:
        definition = define(study, slot.run_config)
        documents = definition.documents | {"theta_0.safetensors": definition.initial_model}
        seed_plans.append(f"{journal.sha256(documents[SEED_PLAN])}  {slot.run}/{SEED_PLAN}\n")
        if slot.helpers:
            files |= {f"rule/{name}": data for name, data in rule_files(study.folder, slot.run_config).items()}
        for name in kinds:
            if name in documents and documents[name] not in files.values():
                files[f"{slot.arm}.{name}" if name in files else name] = documents[name]
    return files | {"seeds.sha256": "".join(seed_plans).encode()}


def write_lock(study: Study, proposal: LockProposal) -> str:
    """Returns the SHA-256 of lock.json, which holds the hashes of the rest."""
    design, files = proposal.design, _bundle(study, proposal)
    here = environment()
    here["versions"] |= {name: metadata.version(name) for name in _ANALYSIS_PACKAGES}
    hashes = {"analysis code": code_sha256("analysis")} | {name: journal.sha256(data) for name, data in files.items()}
    files[ANALYSIS_PLAN] = analysis_plan(design, hashes).encode()
    written = {ANALYSIS_PLAN: files[ANALYSIS_PLAN]} | {f"{_BUNDLE}/{name}": data for name, data in files.items()}
    for name, data in written.items():
        write_atomic(study.folder / name, data)
    document = Lock(
        time=journal.now(),
        design=design,
        environment=here,
        analysis_code=code_sha256("analysis"),
        accept_share=proposal.accept_share,
        gaps=proposal.gaps,
        files={name: journal.sha256(data) for name, data in files.items()},
    )
    study.write(LOCK, document)
    digest = study.sha256(LOCK)
    text = f"Locked {len(design.slots)} runs with N = {len(design.seeds)}; {LOCK} has SHA-256 {digest}"
    text += "".join(f". Since the pilots: {change}" for change in proposal.since_pilots)
    journal.record(study, "lock", text, LOCK, *written)
    for name in (name for name, claim in design.analysis.claims.items() if claim.demoted):
        journal.record(study, "demotion", f"{name} is demoted, since P2 found it underpowered", claim=name)
    for name, why in described(design).items():
        journal.record(study, "demotion", f"{name} is descriptive, since {why}", claim=name)
    return digest
