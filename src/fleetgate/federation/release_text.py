"""Releases and their tests in words, for people. Programs should read --json."""

from collections.abc import Sequence

from fleetgate.core.terminal import one_line
from fleetgate.report.blocks import Block, Lines, Table, simple_table
from fleetgate.report.wording import Data, counted, listed, plain_rates

_TESTED = ("sr", "cr", "c_ind")
_PLAINLY = {"sr": "succeeds in", "cr": "collides in", "c_ind": "is unsafe in"}
_OUTCOMES = {"RELEASE": "released", "ROLLBACK": "rolled back", "NO_GAIN": "no gain"}
_HOW = {"start": "the start", "test": "passed its test", "latest": "the latest round, untested"}
_HOW |= {"promotion": "promoted by hand", "rollback": "rolled back to by hand"}
_PERSONAL = {
    "WORSE": "was worse than the global one",
    "NO_GAIN": "was no better than the global one",
    "UNDECIDED": "was not shown to be better and within the margins",
    "UNTESTED": "was not tested, since the server cannot drive its scenario",
}


def model_name(origin: Data) -> str:
    name = "the starting model" if origin["round"] is None else f"the model of round {origin['round']}"
    return f"{name} of {origin['run_id']}" if origin.get("run_id") else name


def _names(generic_cost: bool) -> dict[str, str]:
    """Of the rates that a test compares. With one generic cost, its unsafe episodes are those with a cost."""
    return {rate: name for rate, name in plain_rates(generic_cost).items() if rate in _TESTED}


def _against(comparison: Data, rates: Sequence[str], generic_cost: bool) -> str:
    names = _names(generic_cost)
    changes = {names.get(rate, names["cr"]): comparison["changes"][rate] for rate in rates}
    return ", ".join(f"{name} {x['candidate']:.3f} against {x['release']:.3f}" for name, x in changes.items())


def falling_safety(test: Data) -> bool:
    return any({"cr", "c_ind"} & set(each["worse"]) for each in test["comparisons"])


def verdict_words(test: Data, generic_cost: bool) -> str:
    """What a test found of its candidate, which is "it"."""
    comparisons, outcome = test["comparisons"], test["outcome"]
    current = comparisons[-1]
    if outcome == "RELEASE":
        return f"it was released, and has {_against(current, _TESTED, generic_cost)} for {model_name(current)}"
    if outcome in ("ROLLBACK", "WORSE"):
        worse = next(each for each in reversed(comparisons) if each["worse"])
        then = ", so training went back to that model" if outcome == "ROLLBACK" else ""
        return f"it was worse than {model_name(worse)} ({_against(worse, worse['worse'], generic_cost)}){then}"
    if doubt := next((each for each in reversed(comparisons) if not each["holds"]), None):
        rates = [rate for rate in (["sr"] if doubt["idle"] else _TESTED) if rate not in doubt["held"]]
        return (
            f"{counted(doubt['episodes'], 'episode')} did not show it to be within the margins of "
            f"{model_name(doubt)} ({_against(doubt, rates, generic_cost)})"
        )
    return f"it was not shown to be better than {model_name(current)} ({_against(current, _TESTED, generic_cost)})"


def reach_warning(reach: Data) -> str:
    episodes = counted(reach["episodes"], "episode")
    what = "No release can be reached" if reach["possible"] is False else "Only a far better model can be released"
    return f"{what} with {episodes} a test. Set release.max_episodes to {reach['needed']:,} at least, and better 6,000."


def _why_nothing(release: Data, generic_cost: bool) -> str:
    if release["how"] == "rollback":
        return f'It was rolled back by hand: "{one_line(release["reason"])}".'
    if test := release["latest_test"]:
        cap = f" {reach_warning(release['out_of_reach'])}" if release["out_of_reach"] else ""
        return f"The latest candidate was that of round {test['round']}: {verdict_words(test, generic_cost)}.{cap}"
    if release["bound"]:
        return f"No model has been tested yet; the first test is in round {release['next_test']}."
    return "No round has finished."


def bound_words(bound: Data, generic_cost: bool) -> str:
    limits = {"success": bound["margins"]["sr"], "collisions": bound["margins"]["cr"]}
    limits["unsafe episodes"] = bound["margins"]["c_ind"]
    if generic_cost:
        limits = {"success": limits.pop("success"), "episodes with a cost": min(limits.values())}
    margins = listed([f"{limit:g} in {name}" for name, limit in limits.items()])
    return (
        f"With probability {bound['confidence']:g}, no tested release is worse than the start or an earlier release by "
        f"more than {margins}, on the acceptance scenarios (engine {bound['engine']})."
    )


def release_words(release: Data, generic_cost: bool) -> list[str]:
    """What the run hands out, and on what grounds. The first sentence can stand alone."""
    if release["round"] is None:
        inherited = release["how"] == "start" and not release["within_bound"]
        unproven = [
            "Its parent handed that model out untested, or by hand, so it is outside the error bound."
        ] * inherited
        return [
            "Nothing is released, so the run hands out its starting model.",
            _why_nothing(release, generic_cost),
            *unproven,
        ]
    sentences = [f"The release is {model_name(release)}, {release['model_sha256'][:12]}."]
    if release["how"] == "latest":
        return [*sentences, "This run has no release test, so it hands out its latest model."]
    if not release["within_bound"]:
        sentences.append(f'It was {_HOW[release["how"]]}, outside the error bound: "{one_line(release["reason"])}".')
    if against := release["against_start"]:
        verbs = {"sr": _PLAINLY["sr"], "cr": "has a cost in"} if generic_cost else _PLAINLY
        parts = [
            f"{verb} {against[x]['release']:.0%} (the start: {against[x]['start']:.0%})" for x, verb in verbs.items()
        ]
        sentences.append(f"Of {counted(against['episodes'], 'test episode')} it {listed(parts)}.")
    if release["binds_in_sr_alone"]:
        sentences.append("It succeeds in under half, so its cost may not bind later releases.")
    if (test := release["latest_test"]) and test["round"] > release["round"] and test["outcome"] != "RELEASE":
        sentences.append(f"The model of round {test['round']} was not released: {verdict_words(test, generic_cost)}.")
    return sentences


def handed_out(release: Data, generic_cost: bool) -> str:
    """What a command says as it takes a run's release."""
    if release["round"] is None and release["rounds_done"] == 0 and release["bound"] is None:
        return "The run has finished no round, so this is its starting model."
    if release["round"] is None:
        return f"{' '.join(release_words(release, generic_cost))} `--round R` takes the working model of round R."
    return f"This is the release, from round {release['round']}: {_HOW[release['how']]}."


def first_and_last_words(found: Data, generic_cost: bool) -> str:
    names = _names(generic_cost)

    def moved(rate: str) -> str:
        (low, high), better = found[rate]["interval_95"], 1 if rate == "sr" else -1
        verdict = "" if low <= 0 <= high else " (better)" if low * better > 0 else " (WORSE)"
        return f"{names[rate]} {found[rate]['first']:.2f} to {found[rate]['last']:.2f}{verdict}"

    return (
        f"From the starting model to that of round {found['round']}: {', '.join(map(moved, names))}. Each drove "
        f"{counted(found['episodes'], found['suite'] + ' episode')}; an unmarked change may be chance."
    )


def finding(comparison: Data, rate: str) -> str:
    if comparison["idle"] and rate != "sr":
        return "free"
    return "worse" if rate in comparison["worse"] else "held" if rate in comparison["held"] else "open"


def personal_words(row: Data, generic_cost: bool) -> list[str]:
    """Of one client. The first sentence says what it is handed."""
    why = "passed against a release that has since been replaced by hand" if row["outcome"] == "RELEASE" else None
    verdict = "passed its test" if row["personal"] else why or _PERSONAL[row["outcome"]]
    handed = "it" if row["personal"] else "the global model"
    sentences = [f"Client {row['client_id']}'s personal model {verdict}, so that client is handed {handed}."]
    if each := row["comparison"]:
        sentences.append(
            f"In {counted(each['episodes'], 'episode')} of the client's own scenario, the personal model has "
            f"{_against(each, _TESTED, generic_cost)} for the global one."
        )
    return sentences


def personal_summary(rows: Sequence[Data]) -> str:
    if not rows:
        return "The personal models are tested at the run's end. Until then, every client is handed the release."
    passed = sum(row["personal"] for row in rows)
    return (
        f"{passed} of {counted(len(rows), 'client')} get a personal model, which passed a test against the global one."
    )


def _outcome(test: Data) -> str:
    return _OUTCOMES.get(test["outcome"], str(test["outcome"]).lower())


def _cell(comparison: Data, rate: str) -> str:
    change = comparison["changes"][rate]
    return f"{change['candidate']:.3f} / {change['release']:.3f} {finding(comparison, rate):<5}"


def _personal_table(rows: list[Data], names: Data) -> Table:
    def cells(each: Data | None) -> list[str]:
        return [f"{each['episodes']:,}", *(_cell(each, rate) for rate in names)] if each else [""] * (1 + len(names))

    listed_rows = [
        [row["client_id"], _outcome(row), "personal" if row["personal"] else "global", *cells(row["comparison"])]
        for row in rows
    ]
    titles = ["client", "outcome", "handed", "episodes", *names.values()]
    return simple_table(titles, listed_rows, "Personal models, each against the release on its own scenario", left=3)


def _tests_table(tests: list[Data], names: Data) -> Table:
    rows = [
        [
            *((test["round"], _outcome(test)) if place == 0 else ("", "")),
            model_name(each).removeprefix("the ").removeprefix("model of "),
            f"{each['episodes']:,}",
            *(_cell(each, rate) for rate in names),
        ]
        for test in tests
        for place, each in enumerate(reversed(test["comparisons"]))
    ]
    titles = ["round", "outcome", "against", "episodes", *names.values()]
    return simple_table(titles, rows, "Tests. A cell has the candidate's rate / the release's, and its margin", left=3)


def history_blocks(history: Data) -> list[Block]:
    """What `releases` prints."""
    release = history["release"]
    lines = [" ".join(release_words(release, history["generic_cost"]))]
    lines += [] if history["personal"] is None else [personal_summary(history["personal"])]
    lines += [bound_words(release["bound"], history["generic_cost"])] if release["bound"] else []
    lines += [parent_words(history["parent"])] if history["parent"] else []
    rows = [
        [
            "start" if each["round"] is None else each["round"],
            each["model_sha256"][:12],
            _HOW[each["how"]] + ("" if each["within_bound"] or each["how"] == "latest" else ", outside the bound"),
            one_line(f"{each['at']}, {each['by'] or 'a user without a name'}: {each['reason']}")
            if each["reason"]
            else "",
        ]
        for each in history["releases"]
    ]
    blocks: list[Block] = [
        Lines(lines, wrap=True),
        simple_table(["round", "model", "how", "reason"], rows, "Releases, oldest first", left=4),
    ]
    if history["tests"]:
        legend = (
            "held: shown to be within it; open: not shown; worse: shown to be worse; free: that release hardly succeeds"
        )
        names = _names(history["generic_cost"])
        personal = [_personal_table(history["personal"], names)] if history["personal"] else []
        blocks += [_tests_table(history["tests"], names), *personal, Lines([legend], wrap=True)]
    return blocks


def parent_words(parent: Data) -> str:
    if not parent.get("run_id"):
        return f"It goes on from the model {parent['model_sha256'][:12]}."
    before = f", which came from {', after '.join(reversed(parent['ancestors']))}" if parent["ancestors"] else ""
    return f"It goes on from {model_name({'round': None} | dict(parent))}{before}."
