"""Speed, the twin's fidelity and a model's evaluation in words, for people. Programs should read --json."""

from fleetgate.report.blocks import Block, Column, Lines, Paragraph, Section, Table, section, simple_table
from fleetgate.report.wording import PLAIN_RATES, RATES, Data, cell, counted, plain_rates

_BENCH_TITLES = {
    "fleet_train": "The fleet learner's iterations, twin",
    "fleet_update": "Its update, visiting every step",
    "train": "LPPO-Lag iterations, twin",
    "evaluate": "Evaluation, twin",
    "update": "PPO update, 3 networks against 2",
    "metadrive": "Evaluation, our MetaDrive engine",
}


def bench_blocks(result: Data) -> list[Block]:
    from fleetgate.lab.bench import RATIOS

    rates = result["steps_per_second"]
    rows = [
        [_BENCH_TITLES[name], f"{rates[ours]:,.0f}", f"{rates[stock]:,.0f}", f"{result['ratios'][name]:,.1f}"]
        for name, (ours, stock) in RATIOS.items()
    ]
    title = f"Steps/s on one core of {result['environment']['cpu']}, against stock MetaDrive and Stable-Baselines3"
    update, sgemm = result["gigaflops"]["update"], result["gigaflops"]["sgemm"]
    share = (
        f"The fleet learner's update runs at {update:.0f} GFLOPS: {result['share_of_sgemm']:.0%} of the {sgemm:.0f} "
        "of a large matrix product (sgemm) on this core."
    )
    return [simple_table(["", "Fleetgate", "stock", "ratio"], rows, title), Lines([share], wrap=True)]


def open_loop_table(errors: Data) -> Table:
    columns = [f"{what}_{seconds}s" for seconds in (1, 2) for what in ("median", "p95")]
    rows = [
        [kind, f"{row['top_speed']:.0f}", *(f"{100 * row[column]:.1f}" for column in columns)]
        for kind, row in errors.items()
    ]
    titles = ["vehicle", "up to m/s", "1 s median", "95th", "2 s median", "95th"]
    return simple_table(titles, rows, "Open-loop position error on held-out manoeuvres, in cm")


def _equal_states(errors: Data) -> Section:
    rows = [[name, f"{e['mean']:.1e}", f"{e['share_over_0.01']:.3%}"] for name, e in errors["observation"].items()]
    lines = [f"Steps on which arrival or off-road differed: {errors['steps_with_another_ending']}"]
    traffic = errors["traffic_position"]
    if traffic["median"] is not None:
        lines.append(f"Traffic left to itself strays {traffic['median']:.2f} m (median), {traffic['p90']:.1f} m (90th)")
    title = f"Observation error from equal states, over {errors['steps']:,} steps"
    return section(title, simple_table(["", "mean", "over 0.01"], rows), Lines(lines))


def _outcomes(name: str, policy: Data) -> Table:
    def cells(rates: Data, sign: str = "") -> list[str]:
        ends = rates["intervals_95"]
        return [f"{100 * rates[r]:{sign}.1f} [{100 * ends[r][0]:.1f}, {100 * ends[r][1]:.1f}]" for r in RATES]

    rows = [[f"{engine}, {policy[engine]['episodes']:,}", *cells(policy[engine])] for engine in ("metadrive", "twin")]
    rows.append(["gap", *(f"{100 * policy['gap'][rate]:+.1f}" for rate in RATES)])
    rows.append(["on shared episodes", *cells(policy["paired_gap"], "+")])
    title = f"{name}: % with 95% intervals; {policy['same_outcome']:.0%} of the shared episodes end alike"
    return simple_table(["engine, episodes", *PLAIN_RATES.values()], rows, title)


def fidelity_blocks(report: Data) -> list[Block]:
    rho = "undefined" if report["spearman"] is None else f"{report['spearman']:.2f}"
    return [
        open_loop_table(report["open_loop"]),
        _equal_states(report["equal_states"]),
        *(_outcomes(name, policy) for name, policy in report["policies"].items()),
        Paragraph(
            f"Spearman's rho between the engines' unsafe rates, over the scenarios of suite {report['suite']}: {rho}"
        ),
    ]


def in_distribution_words(card: Data) -> list[str]:
    inside = card.get("in_distribution")
    return [f"In distribution for this run, whose training drew such dynamics: {', '.join(inside)}"] if inside else []


def _evaluation_heading(card: Data) -> Lines:
    lines = [
        f"Model {card['model_sha256'][:12]} on suite {card['suite']}: {counted(card['episodes'], 'episode')}, "
        f"engine {card['engine']}, {card['namespace']} seed {card['seed']}"
    ]
    if learners := card.get("learners"):
        lines.append(f"These are means over {len(learners)} separate learners, which each drove the same episodes")
    lines += [f"Client {client['client_id']} is left out: {client['reason']}" for client in card.get("left_out", ())]
    if len(set(card.get("client_models", ()))) > 1:
        lines.append(f"Each client's own model drove its scenario: {len(set(card['client_models']))} models in all")
    lines += in_distribution_words(card)
    if copies := card.get("copies"):
        lines.append(
            f"In {counted(len(copies), 'scenario')}, such as {copies[0]}, every seed gave the same episode: "
            "the env is deterministic or ignores its seed. The intervals count such copies once"
        )
    if other := card.get("against"):
        lines.append(f"Each cell gives {other['source']} -> this model, on the same episodes")
        if "learners" in other:
            lines.append(f"{other['source']} is the mean over its separate learners")
    return Lines(lines)


def _with_interval(name: str, rates: Data, shown: list[str], sign: str = "") -> list[list[str]]:
    """A row of rates, and a row for each end of their intervals."""
    rows = [[name, "", *(f"{rates[rate]:{sign}.2f}" for rate in shown)]]
    for end, title in enumerate(("95% from", "95% to")):
        rows.append([title, "", *(f"{rates['intervals_95'][rate][end]:{sign}.2f}" for rate in shown)])
    return rows


def _reward(card: Data) -> Lines:
    penalty = card["reward_includes_penalties"]
    before = f"{card['against']['reward']:.4g} -> " if "against" in card else ""
    if "lambda2" in penalty:
        taken = f"{penalty['lambda2']:g} for an accident, and {penalty['lambda3']:g} for each other unsafe step"
    else:
        taken = f"{penalty['lambda3']:g} for each step with a cost"
    return Lines([f"Mean reward {before}{card['reward']:.4g}. It includes penalties: {taken}"])


def _knobs(scenarios: list[Data]) -> list[Block]:
    """With whatever else an out-of-distribution scenario changes."""
    names = list(dict.fromkeys(name for row in scenarios for name in row.get("knobs", ())))
    cells = [
        [row["scenario"], *(cell(row["knobs"].get(name), Column(name, "any")) for name in names)] for row in scenarios
    ]
    return [simple_table(["scenario", *names], cells, "Knobs, each from 0 to 1 in training")] if names else []


def _titles(card: Data) -> dict[str, str]:
    """Of the rates that its task has."""
    return {rate: name for rate, name in plain_rates("v" not in card).items() if rate in card}


def _legend(names: Data) -> Lines:
    ids = ", ".join(f"{name} ({RATES[rate]})" for rate, name in names.items())
    unsafe = " Unsafe counts every kind of unsafe event." if "c_ind" in names else ""
    return Lines([f"Shares of the episodes: {ids}.{unsafe}"], wrap=True)


def _fleet(card: Data, shown: list[str]) -> list[Block]:
    blocks: list[Block] = []
    if len(card.get("classes", ())) > 1:
        rows = []
        for row in card["classes"]:
            rows.append([row["vehicle"], len(row["clients"]), *(f"{row[rate]:.2f}" for rate in shown)])
            for name in filter(row.__contains__, ("change", "transfer")):
                rows += [[f"  {title}", *rest] for title, *rest in _with_interval(name, row[name], shown, "+")]
        blocks.append(
            simple_table(["vehicle", "clients", *map(_titles(card).__getitem__, shown)], rows, "By class of vehicle")
        )
        if "transfer" in card["classes"][0]:
            words = (
                "Transfer is a class's rate here, less its rate when it federates alone. Less success is "
                "negative transfer, and so are more collisions or unsafe episodes"
            )
            blocks.append(Lines([words], wrap=True))
    if (worst := card.get("worst_client")) and len(card["scenarios"]) > 1:
        rates = ", ".join(f"{_titles(card)[rate]} {worst[rate]:.2f}" for rate in ("sr", "cr", "c_ind") if rate in shown)
        blocks.append(Lines([f"The worst client is {worst['client_id']} ({worst['scenario']}): {rates}"]))
    return blocks


def evaluation_blocks(card: Data) -> list[Block]:
    names, other = _titles(card), card.get("against")
    shown, titles = list(names), list(names.values())

    def cells(rates: Data, others: Data | None) -> list[str]:
        return [(f"{others[rate]:.2f} -> " if others else "") + f"{rates[rate]:.2f}" for rate in shown]

    rows = [
        [row["scenario"], f"{row['d']:.2f}", *cells(row, other["scenarios"][i] if other else None)]
        for i, row in enumerate(card["scenarios"])
    ]
    rows.append([""] * len(rows[0]))
    if other:
        rows += [["all", "", *cells(card, other)], *_with_interval("change", card["change"], shown, "+")]
    else:
        rows += _with_interval("all", card, shown)
    blocks: list[Block] = [
        _evaluation_heading(card),
        *_knobs(card["scenarios"]),
        simple_table(["scenario", "difficulty", *titles], rows),
        _legend(names),
        *_fleet(card, shown),
        _reward(card),
    ]
    if card.get("seconds_to_goal"):
        before = f"{other['seconds_to_goal']:.1f} s -> " if other and other["seconds_to_goal"] else ""
        blocks.append(Lines([f"Mean time to the goal, where it was reached: {before}{card['seconds_to_goal']:.1f} s"]))
    if "learners" in card:
        rows = [[learner["client_id"], *cells(learner, None)] for learner in card["learners"]]
        blocks.append(simple_table(["learner", *titles], rows))
    return blocks
