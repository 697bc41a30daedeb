"""Regenerate the gRPC stubs from proto/. With --check, change nothing and fail if they have drifted."""

import subprocess
import sys
import tempfile
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
PACKAGE = "fleetgate/rpc/v1"


def generate() -> dict[str, bytes]:
    protos = ROOT / "proto/fleetgate/v1"
    plugins = Path(sys.executable).parent
    with tempfile.TemporaryDirectory() as out:
        subprocess.run(
            [
                *(sys.executable, "-m", "grpc_tools.protoc", f"-I{PACKAGE}={protos}"),
                *(f"--plugin=protoc-gen-{name}={plugins}/protoc-gen-{name}" for name in ("mypy", "mypy_grpc")),
                *(f"--python_out={out}", f"--grpc_python_out={out}"),
                *(f"--mypy_out=quiet:{out}", f"--mypy_grpc_out=quiet,only_sync:{out}"),
                *(f"{PACKAGE}/{proto.name}" for proto in sorted(protos.glob("*.proto"))),
            ],
            check=True,
        )
        return {path.name: path.read_bytes() for path in Path(out, PACKAGE).iterdir()}


def main() -> None:
    folder, fresh = ROOT / "src" / PACKAGE, generate()
    committed = {path.name: path.read_bytes() for path in folder.glob("*_pb2*")}
    drifted = sorted(name for name in fresh.keys() | committed.keys() if fresh.get(name) != committed.get(name))
    if "--check" in sys.argv:
        sys.exit(f"stubs differ from proto/: {', '.join(drifted)}; run `make stubs`" if drifted else 0)
    for name in drifted:
        if name in fresh:
            (folder / name).write_bytes(fresh[name])
        else:
            (folder / name).unlink()


if __name__ == "__main__":
    main()
