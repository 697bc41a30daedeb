"""What a user asks of this machine, whether from the command line or from Python."""

from pathlib import Path

RUNS = Path("runs")  # where runs go, unless the user says otherwise
EPISODES = 10  # of each scenario, in an evaluation
MAX_EPISODES = 100_000
