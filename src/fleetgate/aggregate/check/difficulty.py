"""A difficulty that the server cannot check earns nothing."""

from dataclasses import dataclass

from fleetgate.aggregate.check import Check, Expected, Update


@dataclass(frozen=True)
class KnownDifficulty(Check):
    """A site's own scenario counts as the easiest there is, since a higher D only ever raises a weight."""

    def __call__(self, update: Update, expected: Expected) -> Update:
        if expected.difficulty is not None:
            return update
        return update.measured(update.parameters, d_claimed=update.difficulty)._replace(difficulty=0.0)
