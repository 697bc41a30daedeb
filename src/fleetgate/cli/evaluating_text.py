"""An evaluation in words."""

from fleetgate.cli.text import RATES, Data, counted, table


def _rate_rows(name: str, rates: Data, shown: list[str], sign: str = "") -> list[list[str]]:
    """A row of rates, and the two ends of their intervals."""
    rows = [[name, "", *(f"{rates[rate]:{sign}.2f}" for rate in shown)]]
    for end, title in enumerate(("95% from", "95% to")):
        rows.append([title, "", *(f"{rates['intervals_95'][rate][end]:{sign}.2f}" for rate in shown)])
    return rows


def _reward(card: Data) -> str:
    penalty, before = (
        card["reward_includes_penalties"],
        f"{card['against']['reward']:.4g} -> " if "against" in card else "",
    )
    if "lambda2" not in penalty:
        taken = f"{penalty['lambda3']:g} for each step with a cost"
    else:
        taken = f"{penalty['lambda2']:g} for an accident, and {penalty['lambda3']:g} for each other unsafe step"
    return f"Mean reward {before}{card['reward']:.4g}. It includes penalties: {taken}"


def evaluation_report(card: Data) -> str:
    heading = (
        f"Model {card['model_sha256'][:12]} on suite {card['suite']}: {counted(card['episodes'], 'episode')}, "
        f"engine {card['engine']}, {card['namespace']} seed {card['seed']}"
    )
    if learners := card.get("learners"):
        heading += f"\nThese are means over {len(learners)} separate learners, which each drove the same episodes"
    for client in card.get("left_out", ()):
        heading += f"\nClient {client['client_id']} is left out: {client['reason']}"
    shown = [rate for rate in RATES if rate in card]
    titles, other = [RATES[rate] for rate in shown], card.get("against")
    heading += "\nCR is the cost rate: the share of episodes with any cost" * ("v" not in card)
    if copies := card.get("copies"):
        heading += (
            f"\nIn {counted(len(copies), 'scenario')}, such as {copies[0]}, every seed gave the same episode: "
            "the env is deterministic or ignores its seed. The intervals count such copies once"
        )
    if other:
        heading += f"\nEach cell gives {other['source']} -> this model, on the same episodes"
        heading += f"\n{other['source']} is the mean over its separate learners" * ("learners" in other)

    def cells(rates: Data, others: Data | None) -> list[str]:
        return [(f"{others[rate]:.2f} -> " if others else "") + f"{rates[rate]:.2f}" for rate in shown]

    rows = [
        [row["scenario"], f"{row['d']:.2f}", *cells(row, other and other["scenarios"][i])]
        for i, row in enumerate(card["scenarios"])
    ]
    rows.append([""] * len(rows[0]))
    if other:
        rows += [["all", "", *cells(card, other)], *_rate_rows("change", card["change"], shown, "+")]
    else:
        rows += _rate_rows("all", card, shown)
    parts = [heading, table(["scenario", "D", *titles], rows), _reward(card)]
    if learners:
        parts.append(table(["learner", *titles], [[str(x["client_id"]), *cells(x, None)] for x in learners]))
    return "\n\n".join(parts)
