"""Time and peak memory of `fleetgate coupling fit` as a table's rows are repeated.

python benchmarks/coupling_scaling.py TABLE.csv
"""

import subprocess
import sys
import tempfile
from pathlib import Path

import pandas as pd


def main(table: Path) -> None:
    frame = pd.read_csv(table).iloc[:, 1:]  # without its times
    for times in (1, 10, 30):
        with tempfile.TemporaryDirectory() as folder:
            pd.concat([frame] * times, ignore_index=True).to_csv(Path(folder, "table.csv"), index_label="time")
            command = [str(Path(sys.executable).with_name("fleetgate")), "coupling", "fit", "table.csv"]
            footprint = [sys.executable, str(Path(__file__).resolve().with_name("footprint.py"))]
            done = subprocess.run([*footprint, *command], cwd=folder, capture_output=True, text=True, check=True)
            print(f"{times * len(frame):,} rows: {done.stderr.splitlines()[-1]}")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
