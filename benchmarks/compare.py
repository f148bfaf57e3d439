"""Runs each benchmark and its peer by turns, and prints the ratio of their median times."""

import argparse
import itertools
import json
import os
import re
import shlex
import shutil
import statistics
import struct
import subprocess
import sys
import time
import zlib
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

SECONDS = 1.0
EXAMPLES = Path(__file__).resolve().parents[1] / "docs/examples"
Timer = Callable[[], float]


def run(command: str) -> str:
    done = subprocess.run(shlex.split(command), capture_output=True, text=True, check=False)
    if done.returncode != 0:
        sys.exit(f"{command}\n{done.stdout}{done.stderr}")
    return done.stdout


def substitute(module: str, cubin: str, output: str) -> None:
    """Puts a peer's machine code in place of a module's own, which ends the file, so that both are launched alike."""
    (image,) = json.loads(run(f"ferrule inspect {module} --json"))["images"]
    old, code = Path(module).read_bytes(), Path(cubin).read_bytes()
    payload = old[24 : -8 - image["cubin_bytes"]] + struct.pack("<Q", len(code)) + code
    Path(output).write_bytes(old[:12] + struct.pack("<IQ", zlib.crc32(payload), len(payload)) + payload)


def measure(program: str, name: str, field: str = "real_time") -> float:
    output = run(f"{program} --benchmark_filter=^{name}/real --benchmark_min_time={SECONDS} --benchmark_format=json")
    return float(json.loads(output)["benchmarks"][0][field])


def repetitions(command: str) -> dict[str, list[float]]:
    samples: dict[str, list[float]] = {}
    for entry in json.loads(run(f"{command} --benchmark_format=json"))["benchmarks"]:
        if entry["run_type"] == "iteration":
            samples.setdefault(entry["run_name"].removesuffix("/real_time"), []).append(entry["real_time"])
    return samples


def launch(name: str) -> Timer:
    return partial(measure, "launch_benchmark", name)


def under_triton(kernel: str) -> float:
    return 1e9 * float(run(f"{shlex.quote(sys.executable)} triton_kernels.py {kernel} {SECONDS}"))


def report(times: Mapping[str, Sequence[float]]) -> None:
    """The first is the peer."""
    peer = statistics.median(next(iter(times.values())))
    for name, samples in times.items():
        median = statistics.median(samples)
        spread = (max(samples) - min(samples)) / median
        print(f"{name:44} {median / 1e3:12.2f} us  spread {spread:5.1%}  ratio {median / peer:6.3f}")
    print(flush=True)


def compare(rounds: int, peer_name: str, peer: Timer, contenders: dict[str, Timer]) -> None:
    timers = {peer_name: peer} | contenders
    times = zip(*([timer() for timer in timers.values()] for _ in range(rounds)), strict=True)
    report(dict(zip(timers, times, strict=True)))


def link_time(rounds: int, _: str) -> None:
    link = partial(measure, "link_benchmark")
    larger: dict[str, Timer] = {"link 1,000 functions": partial(link, "link_functions/1000")}
    compare(rounds, "link 100 functions", partial(link, "link_functions/100"), larger)
    print(f"peak memory for 1,000 functions, ptxas included: {link('link_functions/1000', 'peak_MB'):.0f} MB")
    print(f"the checks add {link('link_functions/1000', 'check_share'):.1%}\n")


def growth(rounds: int, _: str) -> None:
    """The processor time of a link, ptxas included, at two sizes of each kernel."""
    flags = f"--benchmark_repetitions={rounds} --benchmark_enable_random_interleaving --benchmark_min_time=0.1"
    shapes: dict[str, dict[int, list[float]]] = {}
    for name, times in repetitions(f"growth_benchmark {flags}").items():
        shape, size = name.split("/")[1:3]
        shapes.setdefault(shape.replace("_", " "), {})[int(size)] = times
    for shape, sizes in sorted(shapes.items()):
        report({f"link {size:,} {shape}": times for size, times in sorted(sizes.items())})


def variants(rounds: int, _: str) -> None:
    link = partial(measure, "link_benchmark")
    larger: dict[str, Timer] = {"link 4,096 variants": partial(link, "link_variants/4096")}
    compare(rounds, "link 512 variants", partial(link, "link_variants/512"), larger)


RELINK_EDITS = {
    "embed.cu": ("embed.cu", "= row[at];", "= float(row[at]) + {};"),
    "activate.cu": ("activate.cu", "tanhf(x / limit)", "tanhf(x / limit + {})"),
    "saxpy.simt.cpp": ("saxpy.simt.cpp", "(a * x", "((a + {}) * x"),
    "sgemm.simt.cpp": ("sgemm.simt.cpp", "= sum[r][j];", "= sum[r][j] + {};"),
    "rotary.tile.cpp": ("rotary.tile.cpp", "other * sine", "other * sine + {}"),
    "softplus.ptx": ("softplus.cu", "x > 20", "x > 20 + {}"),
    "mix.bc": ("mix.cu", "(b - a)", "(b - a + {})"),
    "choose.py": ("choose.py", "words - 1", "words - {}"),
    "cap.py": ("cap.py", "float32(2)", "float32(2 + {})"),
    "kernels.py": ("kernels.py", "0.5 * x", "0.5{} * x"),
}
"""Ten inputs of every kind. For each: the file to edit, and a replacement that changes the code of its kernels."""


def relink(rounds: int, architecture: str) -> None:
    """Each edit puts in a number that was never linked before, so the cache cannot have its result."""
    for example in ("llm", "five_languages", "simt"):
        shutil.copytree(EXAMPLES / example, "relink", dirs_exist_ok=True)
    originals = {source: Path("relink", source).read_text() for source, _, _ in RELINK_EDITS.values()}
    inputs = " ".join(f"relink/{name}" for name in [*RELINK_EDITS, "app.contract", "kernels.contract"])
    link = f"env FERRULE_CACHE=relink/cache ferrule link {inputs} --arch {architecture or 'sm_80'} -o relink/app.fer"
    numbers = itertools.count(1)

    def edit(name: str) -> None:
        source, old, new = RELINK_EDITS[name]
        if old not in originals[source]:
            sys.exit(f"{source} no longer has '{old}'")
        Path("relink", source).write_text(originals[source].replace(old, new.format(next(numbers))))
        if name.endswith((".ptx", ".bc")):
            run(f"ferrule compile --no-cache relink/{source} -o relink/{name}")

    def in_full() -> float:
        shutil.rmtree("relink/cache", ignore_errors=True)
        return time_command(link)

    def after(change: Callable[[str], None], name: str) -> float:
        change(name)
        return time_command(link)

    for name in RELINK_EDITS:
        edit(name)
    timers: dict[str, Timer] = {"ten inputs, with an empty cache": in_full}
    timers["after touching one"] = partial(after, os.utime, "relink/choose.py")
    timers |= {f"after editing {name}": partial(after, edit, name) for name in RELINK_EDITS}
    samples = [[timer() for timer in timers.values()] for _ in range(rounds)]
    means = {"after editing one, on average": [statistics.mean(row[-len(RELINK_EDITS) :]) for row in samples]}
    report(dict(zip(timers, zip(*samples, strict=True), strict=True)) | means)


def cpu_device(rounds: int, _: str) -> None:
    run("ferrule link saxpy.cu --arch sm_80 -o saxpy.fer")
    compare(
        rounds, "saxpy as a scalar loop", launch("cpu_scalar_loop"), {"saxpy on the CPU device": launch("cpu_saxpy")}
    )


def calls(rounds: int, architecture: str) -> None:
    Path("one_source.cu").write_text('#include "step.cu"\n#include "chain.cu"\n')
    run(f"nvcc -arch={architecture} -O3 -cubin one_source.cu")
    for part in ("chain", "step"):
        run(f"nvcc -arch={architecture} -O3 -rdc=true -ptx {part}.cu")
        run(f"nvcc -arch={architecture} -O3 -rdc=true -cubin {part}.cu")
    run(f"nvlink -arch={architecture} chain.cubin step.cubin -o nvlink.cubin")
    run("ferrule compile step.cu -o step.bc")
    for name, inputs in (("ptx", "chain.cu step.ptx"), ("bc", "chain.cu step.bc"), ("from_ptx", "chain.ptx step.bc")):
        run(f"ferrule link {inputs} chain.contract --arch {architecture} -o calls_{name}.fer")
    for peer in ("one_source", "nvlink"):
        substitute("calls_ptx.fer", f"{peer}.cubin", f"{peer}.fer")
    contenders = {
        "64 calls, CUDA C++ into PTX": launch("calls/ptx"),
        "64 calls, CUDA C++ into bitcode": launch("calls/bitcode"),
        "64 calls, PTX into bitcode": launch("calls/from_ptx"),
        "64 calls, linked by nvlink": launch("calls/nvlink"),
    }
    compare(rounds, "64 calls, in one nvcc source", launch("calls/one_source"), contenders)


def ownership(rounds: int, architecture: str) -> None:
    Path("trusted.contract").write_text(Path("smooth.contract").read_text() + '  trust access "for comparison"\n')
    run(f"nvcc -arch={architecture} -O3 -cubin smooth.cu")
    run(f"ferrule link smooth.cu smooth.contract --arch {architecture} -o smooth_proved.fer")
    run(f"ferrule link smooth.cu trusted.contract --no-guard --arch {architecture} -o smooth_trusted.fer")
    substitute("smooth_proved.fer", "smooth.cubin", "smooth.fer")
    ours = {"filter, access proved": launch("smooth/proved"), "filter, access trusted": launch("smooth/trusted")}
    compare(rounds, "filter without __restrict__, under nvcc", launch("smooth/nvcc"), ours)


def triton(rounds: int, architecture: str) -> None:
    run(f"ferrule link triton_kernels.py triton.contract --arch {architecture} -o triton.fer")
    for kernel in ("add", "softmax", "matmul"):
        ours = {f"{kernel} from a module": launch(f"triton_{kernel}")}
        compare(rounds, f"{kernel} under Triton", partial(under_triton, kernel), ours)


PRODUCED = {
    "accelerate": ("gravity.py", "warp"),
    "row_norms": ("row_norms.py", "cute"),
    "matmul": ("matmul.py", "tilelang"),
    "transpose": ("transpose.py", "numba-mlir"),
}
"""The source and the producer of each kernel."""


def producers(rounds: int, architecture: str) -> None:
    shutil.copytree(EXAMPLES / "producers", ".", dirs_exist_ok=True)
    for kernel, (source, producer) in PRODUCED.items():
        python = Path(f"../producers/{producer}/bin/python")
        if not python.exists():
            print(f"{kernel}: not run, since './dev producers' has not installed {producer}")
            continue
        # This interpreter's packages would hide the versions that the producer pins.
        run(f"env -u PYTHONPATH ferrule link {source} --python {source}={python} --arch {architecture} -o {kernel}.fer")
        if producer in ("warp", "cute"):
            run(f"env PYTHONPATH=../lib/ferrule/python {python} producer_cubins.py {kernel} {architecture}")
        (packages,) = python.parents[1].glob("lib/python*/site-packages")
        timer = f"PYTHONPATH={packages}:{os.environ['PYTHONPATH']}", sys.executable, "producer_peers.py"
        report(json.loads(run(f"env {shlex.join(timer)} {kernel} {3 * rounds}").splitlines()[-1]))


GUARDED_INPUTS = {
    "triton_kernels.py triton.contract": "the Triton benchmarks",
    "indexed.cu indexed.py indexed.contract": "the kernels with indices from data",
}


def guards(rounds: int, architecture: str) -> None:
    link = f"ferrule link {' '.join(GUARDED_INPUTS)} --arch {architecture}"
    run(f"{link} --no-guard -o unguarded.fer")
    run(f"{link} -o guarded.fer")
    for times in json.loads(run(f"{shlex.quote(sys.executable)} guard_peers.py {3 * rounds}")):
        report(times)


def guards_link(rounds: int, architecture: str) -> None:
    for inputs, name in GUARDED_INPUTS.items():
        link = f"ferrule link {inputs} --no-cache --arch {architecture or 'sm_90a'}"
        ours: dict[str, Timer] = {"with guards": partial(time_command, f"{link} -o guarded.fer")}
        compare(rounds, f"link {name}", partial(time_command, f"{link} --no-guard -o unguarded.fer"), ours)
        before, after = (Path(f"{stem}.fer").stat().st_size for stem in ("unguarded", "guarded"))
        print(f"the module grows from {before:,} to {after:,} bytes, ratio {after / before:.2f}\n")


def overhead(rounds: int, architecture: str) -> None:
    run(f"nvcc -arch={architecture} -O3 -cubin add.cu")
    run(f"ferrule link add.cu add.contract --arch {architecture} -o add.fer")
    run(f"ferrule link variants.cu --arch {architecture} -o variants.fer")
    flags = f"--benchmark_repetitions={3 * rounds} --benchmark_enable_random_interleaving --benchmark_min_time=0.1"
    samples = repetitions(f"overhead_benchmark {flags} --benchmark_filter=launch")
    from_python = json.loads(run(f"{shlex.quote(sys.executable)} python_launches.py {3 * rounds}"))
    bare = {"cuLaunchKernel": samples.pop("bare_launch")}
    ours = {f"C++, {name.split('/')[1].replace('_', ' ')}": samples[name] for name in sorted(samples)}
    report(bare | ours | from_python["times"])
    growth = measure("overhead_benchmark", "million/iterations:1", "growth_KB")
    print(f"a million launches add {growth:.0f} KB from C++, and {from_python['growth_KB']} KB from Python\n")


def simt_commands(architecture: str) -> dict[str, tuple[str, str]]:
    """For each safe example, the commands that make loadable code of its twin and of it."""
    shutil.copytree(EXAMPLES / "simt", ".", dirs_exist_ok=True)
    run("ferrule compile cap.py -o cap.ptx")
    return {
        twin.stem: (
            f"nvcc -arch={architecture} -O3 -cubin {twin}",
            f"ferrule link {twin.stem}.simt.cpp {'cap.ptx' * (twin.stem == 'softmax')} --strict"
            f" --no-cache --arch {architecture} -o {twin.stem}.fer",
        )
        for twin in sorted(Path("twins").glob("*.cu"))
    }


def time_command(command: str) -> float:
    start = time.perf_counter_ns()
    run(command)
    return time.perf_counter_ns() - start


def simt_compile(rounds: int, architecture: str) -> None:
    for name, (raw, safe) in simt_commands(architecture or "sm_90a").items():
        ours: dict[str, Timer] = {f"{name}: ferrule link": partial(time_command, safe)}
        compare(rounds, f"{name}: nvcc -cubin", partial(time_command, raw), ours)


def simt(rounds: int, architecture: str) -> None:
    commands = simt_commands(architecture)
    with ThreadPoolExecutor() as pool:
        list(pool.map(run, [command for pair in commands.values() for command in pair]))
    Path("twins.cu").write_text("".join(f'#include "twins/{name}.cu"\n' for name in commands))
    run(f"ferrule link twins.cu twins/twins.contract --arch {architecture} -o twins.fer")
    for name in commands:
        substitute("twins.fer", f"{name}.cubin", f"{name}_raw.fer")

    flags = (
        f"--benchmark_repetitions={rounds} --benchmark_enable_random_interleaving --benchmark_min_time={SECONDS / 4}"
    )
    samples = repetitions(f"simt_benchmark {flags}")
    for name in sorted(name.removesuffix("/raw") for name in samples if name.endswith("/raw")):
        report({f"{name}, raw CUDA": samples[f"{name}/raw"], f"{name}, safe": samples[f"{name}/safe"]})
    report({"a copy of as many bytes": samples["copy"], "saxpy, safe": samples["saxpy/safe"]})


def tiles(script: str, rounds: int, architecture: str) -> None:
    sources = [
        *sorted((EXAMPLES / "tile").glob("*.tile.cpp")),
        EXAMPLES / "tile/gelu.py",
        EXAMPLES / "llm/attention.tile.cpp",
    ]
    shutil.copy(EXAMPLES / "llm/attention.py", ".")
    run(f"ferrule link {shlex.join(map(str, sources))} --strict --arch {architecture} -o tile.fer")
    for times in json.loads(run(f"{shlex.quote(sys.executable)} {script} {3 * rounds}")):
        report(times)


def llm(rounds: int, architecture: str) -> None:
    shutil.copytree(EXAMPLES / "llm", ".", dirs_exist_ok=True)
    inputs = "kernels.contract embed.cu choose.py layers.tile.cpp rotary.tile.cpp attention.tile.cpp"
    run(f"ferrule link {inputs} --strict --arch {architecture} -o llm.fer")
    print(run(f"{shlex.quote(sys.executable)} llm_peers.py {3 * rounds}"))


GROUPS: dict[str, Callable[[int, str], None]] = {
    "link": link_time,
    "growth": growth,
    "relink": relink,
    "variants": variants,
    "cpu": cpu_device,
    "simt-compile": simt_compile,
    "guards-link": guards_link,
    "guards": guards,
    "overhead": overhead,
    "calls": calls,
    "ownership": ownership,
    "triton": triton,
    "producers": producers,
    "simt": simt,
    "tile": partial(tiles, "tile_peers.py"),
    "shapes": partial(tiles, "shape_peers.py"),
    "llm": llm,
}
NEED_NO_GPU = ("link", "growth", "relink", "variants", "cpu", "simt-compile", "guards-link")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("build", type=Path, help="a build folder, configured with -DFERRULE_BENCHMARKS=ON")
    parser.add_argument("--only", action="append", choices=list(GROUPS))
    parser.add_argument("--rounds", type=int, default=5)
    options = parser.parse_args()
    build = options.build.resolve()
    os.environ["PATH"] = f"{build / 'bin'}{os.pathsep}{os.environ['PATH']}"
    os.environ["FERRULE_PYTHON"] = sys.executable
    os.environ["PYTHONPATH"] = os.pathsep.join([str(build / "lib/ferrule/python"), *sys.path[1:]])
    os.chdir(shutil.copytree(Path(__file__).parent / "kernels", build / "benchmark-files", dirs_exist_ok=True))

    gpu = re.search(r"^cuda:0 +(.*), sm_(\d+)", run("ferrule doctor"), re.MULTILINE)
    architecture = f"sm_{gpu[2]}{'a' * (int(gpu[2]) >= 90)}" if gpu else ""
    print(f"GPU: {gpu[1] if gpu else 'none'}; {len(os.sched_getaffinity(0))} cores\n")
    for name in options.only or GROUPS:
        if gpu or name in NEED_NO_GPU:
            GROUPS[name](options.rounds, architecture)
        else:
            print(f"{name}: not run, since it needs a GPU")


if __name__ == "__main__":
    main()
