"""The corpus's logic. Nothing here downloads a package."""

import subprocess
from pathlib import Path

import pytest

from corpus import CorpusError, machine_code, report, results, selection
from corpus.cuda_packages import OTHER_VENDORS
from corpus.link_cuda import pair_resources
from corpus.link_triton import errors_by_kernel, link_kernels
from corpus.programs import Finished
from corpus.recording.contracts import Array, InexpressibleError, Scalar, TypeName, write_contract
from corpus.results import FileResult, KernelResult, Outcome, PackageResult, Resources
from corpus.triton_packages import count_kernels


def test_a_sample_depends_only_on_the_paths() -> None:
    files = [f"{number}.cu" for number in range(50)]
    small = selection.sample(files, 5)
    assert len(small) == 5
    assert small == selection.sample(reversed(files), 5)
    assert set(small) < set(selection.sample(files, 20))


def test_a_pattern_matches_whole_parts_of_a_path() -> None:
    assert selection.matches("moe/topk.cu", "topk.cu")
    assert selection.matches("moe/topk.cu", "moe/*")
    assert selection.matches("liger_kernel.ops.rope", "rope")
    assert not selection.matches("moe/grouped_topk.cu", "topk.cu")


def test_only_files_for_other_vendors_are_left_out() -> None:
    files = ["rocm/gemm.cu", "attention/decode_rdna3.cu", "kda_rocm.cu", "lambda.cu", "adamd.cu", "gemm_sm100.cu"]
    assert [file for file in files if not OTHER_VENDORS.search(file)] == ["lambda.cu", "adamd.cu", "gemm_sm100.cu"]


def test_helpers_are_not_counted_as_kernels() -> None:
    helper = "@triton.jit\ndef square(x): return x * x"
    kernels = "@triton.autotune([], [])\n@triton.jit(debug=True)\ndef norm(x): square(x)\ndef host(): norm[1,](0)"
    assert count_kernels([helper, kernels]) == 1


def test_a_contract_states_all_that_a_launch_shows() -> None:
    x = Array("f16", (4, 8), (8, 1), 4096)
    arguments = {
        "x": x,
        "y": x,
        "column": Array("f32", (4,), (8,), 8196),
        "n": Scalar("i32", 32),
        "eps": Scalar("f32", 0.5),
        "bias": None,
        "T": TypeName("f32"),
        "MODE": "sum",
    }
    assert write_contract("k", arguments, {"num_warps": 8, "num_ctas": 1, "maxnreg": None}, [4, 2]) == (
        "kernel k(x: f16[4, 8] align 16, y: f16[4, 8] align 16, column: f32[4] strides [8], n: i32, eps: f32)\n"
        "  grid 4, 2\n  inplace x, y\n  requires n == 32 && n % 16 == 0\n"
        '  const bias = none\n  const T = f32\n  const MODE = "sum"\n  option num_warps = 8\n'
    )
    with pytest.raises(InexpressibleError, match="'shape' is a tuple"):
        write_contract("k", {"shape": (1, 2)}, {}, [1])


def test_an_error_goes_to_the_kernel_that_it_names() -> None:
    diagnostics = "warning: 'add' may overflow\nerror: 'add_rows' reads index 9\n  ops/add.py:3:1: the access\n"
    assert errors_by_kernel(diagnostics, ["add", "add_rows"]) == {
        "add_rows": "error: 'add_rows' reads index 9\n  ops/add.py:3:1: the access"
    }


def test_one_faulty_kernel_does_not_fail_the_others() -> None:
    linked: list[str] = []

    def link(text: str) -> Finished:
        trusts = {part.split()[0]: "trust" in part for part in text.split("kernel ")[1:]}
        linked[:] = trusts
        if "crashing" in trusts and "unsupported" not in trusts:
            return Finished(-11, "", "", 0)
        errors = [name for name in trusts if name == "unsupported" or (name == "stray" and not trusts[name])]
        return Finished(int(bool(errors)), "", "".join(f"error: '{name}' is wrong\n" for name in errors), 0)

    contracts = {name: f"kernel {name}\n" for name in ("good", "stray", "unsupported", "crashing")}
    kernels = link_kernels(contracts, link, lambda: [KernelResult(name, Outcome.LINKED) for name in linked])
    assert {kernel.name: kernel.outcome for kernel in kernels} == {
        "good": Outcome.LINKED,
        "stray": Outcome.VIOLATION,
        "unsupported": Outcome.REFUSED,
        "crashing": Outcome.REFUSED,
    }


def test_ptxas_reports_of_each_kernel(tmp_path: Path) -> None:
    source = """
        extern "C" __global__ void copy(int* p) { p[1] = p[0]; }
        extern "C" __global__ void table(int* p) { int t[1000] = {}; t[p[0]] = p[1]; *p = t[p[2]]; }
    """
    (tmp_path / "k.cu").write_text(source)
    subprocess.run(["nvcc", "-arch=sm_90a", "-ptx", "k.cu"], cwd=tmp_path, check=True)
    kernels = machine_code.assemble((tmp_path / "k.ptx").read_text(), tmp_path)
    assert (kernels["copy"].stack_bytes, kernels["table"].stack_bytes) == (0, 4000)
    assert 0 < kernels["copy"].instructions < kernels["table"].instructions
    assert 0 < kernels["copy"].registers <= 32


def test_static_and_anonymous_kernels_find_their_twins() -> None:
    symbols = {
        "_ZL5scalePf__intern__46738f06": "_Z5scalePf",
        "_ZN12_GLOBAL__N_14fillEPi": "_ZN36_GLOBAL__N__8bd59210_4_k_cu_52d2a1f94fillEPi",
        "_Z5scalePd": "_Z5scalePi",
    }
    kernels = [KernelResult(symbol, Outcome.LINKED, symbol=symbol) for symbol in symbols]
    nvccs = {symbol: Resources(number, 0, 0, 0) for number, symbol in enumerate(symbols.values())}
    pair_resources(kernels, dict.fromkeys(symbols, Resources(9, 0, 0, 0)), nvccs)
    assert [kernel.nvcc_resources and kernel.nvcc_resources.registers for kernel in kernels] == [0, 1, None]


def package(bounds: str = "trusted") -> PackageResult:
    def kernel(array: str, registers: int) -> KernelResult:
        reasons = {"bounds": f"index {registers} of '{array}' is unknown"} if bounds == "trusted" else {}
        code = Resources(registers, 0, 0, 100), Resources(32, 0, 0, 100)
        return KernelResult(array, Outcome.LINKED, "", "CUDA C++", array, {"bounds": bounds}, reasons, *code)

    files = [
        FileResult("a.cu", Outcome.LINKED, 2.0, kernels=[kernel("x", 32), kernel("y", 128)]),
        FileResult("b.cu", Outcome.REFUSED, 1.0, "error: no"),
        FileResult("c.cu", Outcome.NOT_FOR_NVCC, 1.0, "error: no"),
    ]
    return PackageResult("demo", "1.0", 10, files=files)


def rows(table: str) -> dict[str, str]:
    cells = [line.split("|") for line in table.splitlines() if line.startswith("|")]
    return {row[1].strip(): row[2].strip() for row in cells}


def test_the_table_leaves_out_what_nvcc_refuses_and_groups_reasons() -> None:
    table = rows(report.summary([package()]))
    assert table["**files that link**"] == "1 (50%)"
    assert table["trusted: index N of '...' is unknown"] == "2"
    assert rows(report.against_nvcc([package()]))["registers over nvcc's, geometric mean"] == "2.000"


def test_a_reason_keeps_the_name_of_an_instruction() -> None:
    assert report.general_reason("'wgmma.mma_async.m64n8k16' has no model") == "'wgmma' has no model"


def test_two_runs_are_compared_through_json(tmp_path: Path) -> None:
    results.save([package()], tmp_path / "run.json")
    before = results.load(tmp_path / "run.json")
    assert before == [package()]
    assert list(report.changes(before, [package("proved")])) == ["demo:a.cu: bounds trusted -> proved, in 2 kernels"]
    (tmp_path / "run.json").write_text('[{"name": 1}]')
    with pytest.raises(CorpusError, match="does not hold the results"):
        results.load(tmp_path / "run.json")
