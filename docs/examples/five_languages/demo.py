"""Links five languages into one module, runs its three kernels on .npy files, and checks each against NumPy."""

import argparse
import math
import os
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import numpy.typing as npt

HERE = Path(__file__).parent
ROWS, COLUMNS = 300, 1000


def run(folder: Path, command: str) -> None:
    print(f"$ {command}", flush=True)
    if subprocess.run(shlex.split(command), cwd=folder, check=False).returncode != 0:
        sys.exit(1)


def link(folder: Path, architectures: str | None) -> None:
    for name in ("activate.cu", "softplus.cu", "mix.cu", "kernels.py", "app.contract"):
        shutil.copy(HERE / name, folder)
    clang = os.environ.get("CLANG", "clang++-22")
    flags = "-nocudainc -nocudalib -D__device__=__attribute__((device)) -Wno-unknown-cuda-version --cuda-device-only"
    for command, substitute in (
        ("nvcc -arch=sm_80 -rdc=true -lineinfo -ptx softplus.cu", "softplus.cu -o softplus.ptx"),
        (f"{clang} {flags} --cuda-gpu-arch=sm_80 -O2 -emit-llvm -c mix.cu -o mix.bc", "mix.cu -o mix.bc"),
    ):
        if shutil.which(program := command.split()[0]):
            run(folder, command)
        else:
            print(f"{program} is not on PATH, so Ferrule makes this input itself.")
            run(folder, f"ferrule compile {substitute}")
    targets = f" --arch {architectures}" if architectures else ""
    run(folder, f"ferrule link activate.cu softplus.ptx mix.bc kernels.py app.contract -o app.fer{targets}")
    run(folder, "ferrule inspect app.fer")


def check(folder: Path, name: str, expected: npt.NDArray[np.float64]) -> None:
    error = np.linalg.norm(np.load(folder / f"{name}.npy") - expected) / np.linalg.norm(expected)
    print(f"{name}.npy differs from NumPy's float64 result by {error:.1e}")
    if not error < 1e-6:
        sys.exit(f"{name}.npy is wrong")


def launch(folder: Path) -> None:
    samples = np.random.default_rng().gamma(2, 10, (ROWS, COLUMNS)).astype(np.float32)
    mean, deviation = samples.mean(axis=0), samples.std(axis=0)
    for name, array in (("samples", samples), ("mean", mean), ("deviation", deviation)):
        np.save(folder / f"{name}.npy", array)

    run(
        folder,
        "ferrule run app.fer standardise x=samples.npy mean=mean.npy deviation=deviation.npy --save x=scores.npy",
    )
    scores = (samples.astype(np.float64) - mean) / deviation
    check(folder, "scores", scores)

    run(folder, f"ferrule run app.fer activate x=scores.npy t=0.25 n={ROWS * COLUMNS} --save y=logits.npy")
    gelu = 0.5 * scores * (1 + np.vectorize(math.erf)(scores / math.sqrt(2)))
    logits = gelu + 0.25 * (np.logaddexp(0, scores) - gelu)
    check(folder, "logits", logits)

    run(folder, "ferrule run app.fer softmax x=logits.npy --save y=weights.npy")
    weights = np.exp(3 * np.tanh(logits / 3))
    check(folder, "weights", weights / weights.sum(axis=1, keepdims=True))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="where the module and the data go")
    parser.add_argument("--arch", help="passed on to 'ferrule link'")
    parser.add_argument("--linked", action="store_true", help="run the app.fer that is already in the folder")
    options = parser.parse_args()
    options.folder.mkdir(parents=True, exist_ok=True)
    if not options.linked:
        link(options.folder, options.arch)
    launch(options.folder)
    print("All three kernels agree with NumPy.")


if __name__ == "__main__":
    main()
