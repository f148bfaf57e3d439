"""Kernels that take their arrays inside a struct, which a recipe fills."""

import numpy as np
import pytest

from workbench import random

SOURCE = """
    struct Inputs { const float* __restrict__ x; int shape[2]; };
    struct Params : Inputs { float* y; const int* rows; bool negates; float scale; long unused; };
    __device__ __noinline__ float element(const Params& p, int row, int column) { return p.x[row * p.shape[1] + column]; }
    extern "C" __global__ void k(const __grid_constant__ Params p) {
      const int row = blockIdx.x, column = threadIdx.x;
      if (column >= p.shape[1] + SLACK) return;
      const float value = ELEMENT * p.scale + p.unused;
      p.y[row * p.shape[1] + column] = p.negates ? -value : value;
    }
"""
BY_NAME = "{x, shape[0]: m, shape[1]: n, y, rows, negates, scale}"
BY_OFFSET = "{0: x, 8: m, 12: n, 16: y, 24: rows, 32: negates, 36: scale}"
DIRECT = "p.x[row * p.shape[1] + column]"
ARGUMENTS = {"x": random(5, 7), "rows": np.int32([4, 0, 0, 2, 1]), "negates": "true", "scale": 2}


def inputs(bench, recipe, form="cu", element=DIRECT, slack=0):
    contract = f"""
        kernel k(x: read f32[m, n], y: write f32[m, n], rows: read i32[m], m: i32, n: i32, negates: bool, scale: f32)
          block 64
          grid m
          requires n <= 64 && m <= 1000
          recipe {recipe}
    """
    source = SOURCE.replace("ELEMENT", element).replace("SLACK", str(slack))
    return bench.source("k", source, form), bench.contract(contract)


@pytest.mark.parametrize(
    ("form", "recipe", "element"),
    [
        ("cu", BY_NAME, DIRECT),
        ("cu", BY_OFFSET, "element(p, row, column)"),
        ("bc", BY_NAME, DIRECT),
        ("ptx", BY_OFFSET, DIRECT),
    ],
)
def test_its_arrays_are_proved_like_any_others(bench, form, recipe, element):
    bench.link(*inputs(bench, recipe, form, element), "--strict")
    assert set(bench.verdicts()["k"].values()) == {"proved"}
    np.testing.assert_array_equal(bench.run("k", **ARGUMENTS), -2 * ARGUMENTS["x"])


def test_a_compiled_unit_keeps_them(bench):
    bench.ferrule(f"compile {' '.join(inputs(bench, BY_NAME))} -o unit.ptx")
    bench.link("unit.ptx --strict")
    np.testing.assert_array_equal(bench.run("k", **ARGUMENTS), -2 * ARGUMENTS["x"])


@pytest.mark.parametrize(("form", "recipe"), [("cu", BY_NAME), ("ptx", BY_OFFSET)])
def test_a_wrong_index_is_refused_and_one_from_data_is_guarded(bench, form, recipe):
    assert "of 'x', which has" in bench.refuse(*inputs(bench, recipe, form, slack=1))
    bench.link(*inputs(bench, recipe, form, "p.x[p.rows[row] * p.shape[1] + column]"), "--strict")
    np.testing.assert_array_equal(bench.run("k", **ARGUMENTS), -2 * ARGUMENTS["x"][ARGUMENTS["rows"]])
    assert "'x'" in bench.fault("k", **ARGUMENTS | {"rows": np.int32([0, 1, 5, 2, 3])})


def test_a_read_array_that_the_struct_lets_it_write_is_refused(bench):
    assert "writes through 'x'" in bench.refuse(*inputs(bench, BY_OFFSET.replace("16: y", "16: x"), "ptx"))


@pytest.mark.parametrize(
    ("form", "recipe", "message"),
    [
        ("cu", "{x, scal: scale}", "'Params' has no field 'scal'; did you mean 'scale'?"),
        ("cu", "{x, 0: x}", "'0' overlaps 'x'"),
        ("cu", "{scale: m}", "is i32 in its contract, but f32 in k.cu"),
        ("cu", "{x}, m", "has 2 parameters in its recipe, but 1 in k.cu"),
        ("cu", "{x: descriptor(x, 0, 8, 8)}", "a struct is filled with numbers and addresses only"),
        ("ptx", "{x}", "are not known by name; give the offset of 'x'"),
        ("ptx", "{44: x}", "has no room for"),
        ("ptx", "{4: x}", "offset 4 is not aligned for"),
        ("ptx", "{48: m}", "has no room for i32 at offset 48"),
    ],
)
def test_a_recipe_that_does_not_fit_the_struct_is_refused(bench, form, recipe, message):
    errors = bench.refuse(*inputs(bench, recipe, form))
    assert message in errors and errors.count("error:") == 1


def small(bench, struct, statement, recipe):
    source = f"""
        {struct}
        extern "C" __global__ void k(P p) {{ const long i = blockIdx.x * 64l + threadIdx.x; if (i < p.n) {{ {statement} }} }}
    """
    contract = f"kernel k(x: read f32[n], z: read f32[n], y: write f32[n], n: i32)\n  block 64\n  grid ceil_div(n, 64)\n  recipe {recipe}"
    return bench.write("k.cu", source), bench.contract(contract)


SMALL = {"x": np.float32([1, 2, 3, 4]), "z": np.float32([5, 6, 7, 8])}


def test_a_name_that_a_base_has_too_is_refused(bench):
    struct = "struct B { int n; }; struct P : B { float* y; int n; };"
    assert "several fields called 'n'; give the offset of the one that is meant: 0 or 16" in bench.refuse(
        *small(bench, struct, "p.y[i] = 1;", "{y, n}")
    )


def test_an_array_in_the_struct_can_have_a_computed_index(bench):
    struct, recipe = "struct P { const float* a[2]; float* y; int n, s[3]; };", "{a[0]: x, a[1]: z, y, n, s[1]: n}"
    bench.link(*small(bench, struct, "p.y[i] = p.a[i & 1][i] + p.s[i % 3];", recipe), "--strict")
    assert bench.run("k", **SMALL).tolist() == [1, 10, 3, 8]
    bench.link(*small(bench, struct, "p.y[i] = p.a[i & 3][i];", recipe))
    assert "index 2" in bench.fault("k", **SMALL)


def test_a_pointer_that_is_left_out_can_be_tested_and_faults_if_it_is_used(bench):
    struct = "struct P { const float *x, *z; float* y; int n; };"
    bench.link(*small(bench, struct, "p.y[i] = p.x[i] + (p.z ? p.z[i] : 0);", "{x, y, n}"), "--strict")
    assert bench.run("k", **SMALL).tolist() == [1, 2, 3, 4]
    bench.link(*small(bench, struct, "p.y[i] = p.x[i] + p.z[i];", "{x, y, n}"))
    assert bench.fault("k", **SMALL)


def test_a_stray_access_is_explained_although_an_array_is_left_out(bench):
    assert "'y'" in bench.refuse(*small(bench, "struct P { void* y; int n; };", "((double*)p.y)[i] = 1;", "{y, n}"))
