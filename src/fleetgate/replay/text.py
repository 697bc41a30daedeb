"""A replay, and the episodes that can be replayed, in words."""

from fleetgate.replay.stored import Comparison
from fleetgate.replay.trace import Replay
from fleetgate.report.blocks import Block, Lines, simple_table
from fleetgate.report.wording import counted
from fleetgate.store.records import CANDIDATE


def episode_list(comparison: Comparison) -> list[Block]:
    pairs, name, own = comparison.pairs(), comparison.candidate, comparison.of_own_task
    other = {CANDIDATE: "release", "personal": "global"}.get(name, "prev")
    rows = [
        [p.episode, p.scenario, p.candidate.ending(own), p.prev.ending(own), f"{p.reward_gap:+.2f}", p.differs]
        for p in pairs
    ]
    unsafe = [pair.candidate.unsafe for pair in pairs if pair.differs == "unsafe"]
    title = (
        f"Round {comparison.record.round}, {name} beside {other}: {counted(len(pairs), 'episode')}. "
        f"Only {name} was unsafe in {sum(unsafe)}, and only {other} in {len(unsafe) - sum(unsafe)}."
    )
    return [simple_table(["episode", "scenario", name, other, "reward gap", "differs in"], rows, title, left=4)]


def replay_lines(played: Replay) -> Lines:
    where = f"{played.scenario}, seed {played.seed}, engine {played.engine}"
    lines = [f"Round {played.round}, episode {played.episode}: {where}"]
    for side in played.sides:
        result = side.drive.result if side.drive else side.recorded
        check = {True: "as recorded", False: "NOT as recorded", None: "from the record"}[side.exact]
        seconds = result.steps * played.step_seconds
        lines.append(f"  {side.model:<4}  {side.ending}: {seconds:.1f} s, reward {result.reward:.2f} ({check})")
        moments = side.drive.moments if side.drive else []
        lines += [f"        {moment.frame * played.step_seconds:5.1f} s  {moment.text}" for moment in moments]
    return Lines(lines)
