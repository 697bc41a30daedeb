"""A test by betting, of whether a mean of -1, 0 and 1 lies below a bound. It may look at its data as often as it likes.

A gambler starts with 1, and each episode multiplies that by 1 + stake (bound - x). If the mean of x is at the bound or
above, the game is at best fair. By Ville's inequality the wealth then ever reaches 1 / level with a chance of at most
`level`. That needs no normal approximation, so it also holds when events are rare.

Scenarios may have different means, if each look has as many episodes of each: by the AM-GM inequality, a turn through
all of them is still at best fair.
"""

import bisect
import math

# The wealth is split evenly between these, each a share of what the gambler could lose in one episode.
_STAKES = (0.9, 0.6, 0.4, 0.25, 0.15, 0.08)
_MAX_EPISODES = 2**40


def shown_below(bound: float, ups: int, downs: int, episodes: int, level: float) -> bool:
    """x is 1 in `ups` of the episodes, -1 in `downs`, and 0 in the rest."""
    counts = {1: ups, 0: episodes - ups - downs, -1: downs}
    logs = [sum(n * math.log1p(stake * (bound - x) / (1 - bound)) for x, n in counts.items()) for stake in _STAKES]
    most = max(logs)
    return most + math.log(sum(math.exp(each - most) for each in logs) / len(logs)) >= -math.log(level)


def episodes_to_show(bound: float, level: float, *, winning: bool = False) -> int:
    """If x is always 0; or, when `winning`, always -1."""
    return bisect.bisect_left(range(_MAX_EPISODES), True, key=lambda n: shown_below(bound, 0, n * winning, n, level))
