"""The card that goes with an exported policy: where it came from, what was measured of it, and its limits."""

import hashlib
import json
from collections.abc import Sequence

from fleetgate.aggregate.acceptance import Candidate
from fleetgate.audit.plan import read_manifest
from fleetgate.audit.report import stored_verdict
from fleetgate.exporting.onnx_policy import opset
from fleetgate.federation.config import RunConfig, departures
from fleetgate.federation.config_file import stored_config
from fleetgate.federation.personal_report import personal_report
from fleetgate.federation.release_report import current_release
from fleetgate.federation.release_text import bound_words, parent_words, personal_words, release_words
from fleetgate.federation.report_card import alike, report_card
from fleetgate.federation.trust_report import trust_report
from fleetgate.policy.model import Model
from fleetgate.policy.network import Network
from fleetgate.report.blocks import Block, Bullets, Paragraph, Report, Section, Table, section, simple_table
from fleetgate.report.markdown import to_markdown
from fleetgate.report.trust import client_words, privacy_words
from fleetgate.report.wording import counted
from fleetgate.sim.own.layout import ACTION_RULE, OBSERVATION_RULE, Part
from fleetgate.sim.own.outline import Layout
from fleetgate.sim.task import Suite
from fleetgate.store.contents import episode_results, own_scenario_clients, round_record
from fleetgate.store.interface import RunStore
from fleetgate.store.lifecycle import ENVIRONMENT
from fleetgate.store.records import CANDIDATE, RoundRecord, Row, decode, personal_name

_LIMITS = (
    "It was trained and measured in simulation only, on the scenarios above. It is not fit to control a real machine.",
    "There is no formal guarantee of safety. The server's tests compare it with earlier models, not with a standard.",
    "The intervals cover the choice of episodes. They say nothing of how another training seed would have done.",
    "A runtime rounds differently from Fleetgate, so single episodes may end differently under it.",
)


def _settings(values: Row) -> str:
    return ", ".join(
        f"{name} {value:.4g}" if isinstance(value, float) else f"{name} {json.dumps(value, ensure_ascii=False)}"
        for name, value in values.items()
    )


def _rates(card: Row, config: RunConfig) -> list[Block]:
    names = {"sr": "SR", "cr": "CR"} | ({"v": "V", "c_ind": "C_ind"} if config.build_task().has_violations else {})
    rows = [
        (row["scenario"], f"{row['d']:.2f}", row["episodes"], *(f"{row[rate]:.3f}" for rate in names))
        for row in card["scenarios"]
    ]
    intervals = ("{:.3f} ({:.3f} to {:.3f})".format(card[rate], *card["intervals_95"][rate]) for rate in names)
    rows.insert(0, ("All", "", card["episodes"], *intervals))
    blocks: list[Block] = [simple_table(["Scenario", "D", "Episodes", *names.values()], rows)]
    if copies := card.get("copies"):
        blocks.append(
            Paragraph(f"Every seed gave the same result in {', '.join(copies)}. The intervals count each once.")
        )
    return blocks


def _acceptance(store: RunStore, record: RoundRecord | None, model: Model, config: RunConfig) -> list[Section]:
    names = [CANDIDATE] if record and record.release else []
    if record and record.summary["label"]:
        names += [Candidate.FINETUNED, Candidate.AGGREGATE, Candidate.AVERAGE, Candidate.PREVIOUS]
    name = next((name for name in names if record and record.models.get(name) == model.sha256), None)
    if not (record and name):
        return []
    results = episode_results(store, record, name)[0]
    copies = sorted(alike(results)) if config.own_task and config.own_task.seeding in ("copies", None) else []
    card = report_card(results, config.build_task().suites()["accept"], copies=copies) | {"copies": copies}
    kind = "release" if name == CANDIDATE else "acceptance"
    title = f"The {kind} test of round {record.round}, engine {record.summary['accept_engine']}"
    caveat = Paragraph("The round chose among its candidates on these episodes, so they may flatter it.")
    return [section(title, caveat, *_rates(card, config))]


def _personal_test(store: RunStore, record: RoundRecord, client: int, config: RunConfig) -> list[Section]:
    (results,) = episode_results(store, record, personal_name(client))
    if not results:
        return []
    card = report_card(results, Suite("accept", [config.build_task().clients()[client]]))
    caveat = Paragraph("The run decided on these episodes whether to hand it out, so they may flatter it.")
    return [section(f"Its test, engine {record.summary['accept_engine']}", caveat, *_rates(card, config))]


def _measured(acceptance: list[Section], evaluations: Sequence[Row], config: RunConfig) -> list[Block]:
    if not (acceptance or evaluations):
        words = "The run holds no episode of this model. `fleetgate export --onnx FILE --measure SUITE` plays some."
        return [Paragraph(words, is_markdown=True)]
    words = "SR is the share of episodes that succeed, and CR of those "
    words += "with any cost." if config.generic_cost else "that end in a collision."
    if config.build_task().has_violations:
        words += " V is the share with another unsafe event, and C_ind = CR + V."
    blocks: list[Block] = [Paragraph(f"{words} Actions are the mean ones. Brackets hold 95% Wilson intervals.")]
    for card in evaluations:
        inside = (
            f" Its training drew dynamics like those of {', '.join(x)}." if (x := card.get("in_distribution")) else ""
        )
        seed = Paragraph(f"Played for this card, on {card['namespace']} seed {card['seed']}.{inside}")
        blocks.append(section(f"Suite {card['suite']}, engine {card['engine']}", seed, *_rates(card, config)))
    return [*blocks, *acceptance]


def _origin(
    store: RunStore, record: RoundRecord | None, client: int | None, personal: bool, config: RunConfig
) -> Table:
    made = decode(store.get_document(ENVIRONMENT), ENVIRONMENT)
    audit, which = stored_verdict(store), "The starting model, before any round"
    if record:
        marks = [record.summary["label"], *record.summary["flags"], record.summary.get("release_outcome")]
        decided = "a personal model" if personal else " ".join(filter(None, marks)) or "untested"
        which = f"Of round {record.round}, counted from 0, of {config.rounds}: {decided}"
    changed = {name: len(x) if isinstance(x, list) else x for name, x in departures(config).items() if name != "task"}
    rows = [
        ("Run", f"{store.header.run_id}, created {store.header.created}, {store.status().state}"),
        ("Model", which if client is None else f"{which}; for client {client}"),
        ("Task", config.task),
        ("Arm", f"{config.arm} ({config.find_arm().alias}), seed {config.seed}"),
        ("Training engine", config.build_task().engine),
        ("Departures from the protocol", _settings(changed) or "none"),
        ("Audit", audit["verdict"] if audit else "none"),
        ("Fleetgate", made["versions"]["fleetgate"] + (f", commit {made['commit']}" if made["commit"] else "")),
    ]
    return simple_table(["", ""], rows, left=2)


def _release(store: RunStore, round_: int | None, client: int | None, personal: bool, config: RunConfig) -> list[Block]:
    release = current_release(store, store.summaries(), config)
    sentences = release_words(release, config.generic_cost)
    if release["round"] != round_:
        sentences = [f"This is the working model of round {round_}, and not the run's release.", sentences[0]]
    elif release["how"] == "test":
        sentences.append(bound_words(release["bound"], config.generic_cost))
        if client is not None and config.find_arm().merge.per_client:
            sentences.append("That holds for the mean over the clients' models, and not for each one.")
    if client is not None and (rows := personal_report(store, config)):
        opening = [f"This is client {client}'s personal model."] if personal else sentences
        sentences = [*opening, *personal_words(rows[client], config.generic_cost)]
    if config.parent:
        sentences.append(parent_words(store.header.config["parent"]))
    return [Paragraph(" ".join(sentences))]


def _trust(store: RunStore, config: RunConfig) -> list[Block]:
    report = trust_report(store, store.summaries(), config)
    clients = ["The server ran no defence that looks at single updates, so the clients were assumed honest."]
    if report["defended"] and not report["secure_aggregation"]:
        clients = [
            "The server clipped updates, checked claims and capped weights. A small backdoor can pass all of that."
        ]
    privacy = privacy_words(report, bool(config.parent))
    if not report["privacy"]:
        privacy.append("There is no formal privacy: parameters can reveal a client's scenario.")
    return [Paragraph(" ".join(clients + client_words(report))), Paragraph(" ".join(privacy))]


def _scenarios(store: RunStore) -> Table:
    private = own_scenario_clients(store)
    rows = [
        (client, "its site's own", "", "not known to the server")
        if client in private
        else (client, each["name"], f"{each['d']:.2f}", _settings(each.get("definition") or each.get("options", {})))
        for client, each in enumerate(read_manifest(store)["clients"])
    ]
    return simple_table(["Client", "Scenario", "D", "Settings"], rows, left=4)


def _parts(parts: Sequence[Part]) -> Table:
    rows = [
        (
            *(part["first"], part["size"], json.dumps(part["path"], ensure_ascii=False)),
            *(part["space"], json.dumps(part["shape"]), part["dtype"]),
            _settings({name: part[name] for name in ("low", "high", "n", "start") if name in part}),
        )
        for part in parts
    ]
    return simple_table(["first", "size", "path", "Space", "shape", "dtype", "Values"], rows, left=7)


def _network(network: Network) -> Paragraph:
    inputs = f"the observation's {network.input_size} values"
    if network.features:
        inputs = (
            f"{network.input_size - network.history_size} conflict features, which the graph works out from the "
            "observation alone: the car's state and route, the free space around it, and how near each of the nearest "
            "road users will come"
        )
    if network.history:
        inputs += (
            f". It also reads its commands, and the car's response, in the last {counted(network.history, 'step')}"
        )
    widths = " and ".join(map(str, network.hidden))
    return Paragraph(f"The actor has hidden layers of {widths} {network.activation} units. It reads {inputs}.")


def _use(model: Model, onnx: bytes, config: RunConfig, layout: Layout | None) -> list[Block]:
    meaning = ": steering and throttle" if config.task == "driving" else ""
    if config.own_task:
        meaning = ", as `GymTask.env` takes it"
    words = (
        f"Input `obs`: float32 (n, {model.network.observation_size}), raw observations. Output `action`: float32 "
        f"(n, {model.network.action_size}), the mean action, clipped to -1 to 1{meaning}. "
        f"ONNX opset {opset(onnx)}."
    )
    if size := model.network.history_size:
        words += (
            f"\n\nInput `history` and output `next_history`: float32 (n, {size}). Pass zeros at an episode's first "
            "step, and after that the last call's `next_history`. The graph itself keeps nothing."
        )
    if config.own_task and not layout:
        words += "\n\nThe run does not hold its env's layout. `--measure SUITE` loads the task, and adds it."
    blocks: list[Block] = [Paragraph(words, is_markdown=True)]
    if layout:
        blocks += [
            section("The env's observation", Paragraph(OBSERVATION_RULE, is_markdown=True), _parts(layout.observation)),
            section("The env's action", Paragraph(ACTION_RULE, is_markdown=True), _parts(layout.action)),
        ]
        if not layout.same_in_every_scenario:
            words = "These are of train/00. Other scenarios declare other spaces, to which the same rules apply."
            blocks.append(Paragraph(words))
    return blocks


def model_card(
    store: RunStore,
    round_: int | None,
    client: int | None,
    model: Model,
    onnx: bytes,
    evaluations: Sequence[Row],
    layout: Layout | None = None,
) -> str:
    """In Markdown. `round_` is None for the starting model. `evaluations` are as `evaluate --json` prints them."""
    config, header = stored_config(store.header), store.header
    record = None if round_ is None else round_record(store, round_)
    hashes = {
        "ONNX file": hashlib.sha256(onnx).hexdigest(),
        "Model, as .safetensors": model.sha256,
        "Starting model": header.initial_model_sha256,
        "Config": header.config_sha256,
        "Source of its own parts": header.rule_sha256,
        "Task's source": config.own_task.source_sha256 if config.own_task and ":" in config.task else None,
    }
    limits = list(_LIMITS)
    if config.build_task().engine == "twin":
        limits.insert(1, "It trained on the twin, which approximates MetaDrive. Rates in the two may differ.")
    acceptance = _acceptance(store, record, model, config)
    personal = client is not None and record is not None and record.models.get(personal_name(client)) == model.sha256
    if personal and record and client is not None:
        acceptance = _personal_test(store, record, client, config)
    blocks: list[Block] = [
        _origin(store, record, client, personal, config),
        section("Release", *_release(store, round_, client, personal, config)),
        section("Use", *_use(model, onnx, config, layout)),
        section("Network", _network(model.network)),
        section("Measured rates", *_measured(acceptance, evaluations, config)),
        section("Training scenarios", _scenarios(store)),
        section("Clients and privacy", *_trust(store, config)),
        section("SHA-256", simple_table(["Of", "SHA-256"], [row for row in hashes.items() if row[1]], left=2)),
        section("Limits", Bullets(limits)),
    ]
    return to_markdown(Report(f"Policy {model.sha256[:12]} for {model.task}", "", blocks))
