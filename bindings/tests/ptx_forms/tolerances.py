"""Every way in which a result may differ from the GPU's. Anything else must have the same bits."""

import math
import re

import numpy as np

from ptx_forms.form import FORMATS, lane_kind, width


def decode(bits, kind):
    if kind == "bf16":
        return decode(bits << 16, "f32")
    return bits.astype(f"u{width(kind) // 8}").view(f"f{width(kind) // 8}").astype(np.float64)


def ulp(values, kind):
    exponent_bits, fraction_bits = FORMATS[kind]
    smallest = 2.0 ** (2 - 2 ** (exponent_bits - 1))
    return np.ldexp(1.0, np.frexp(np.maximum(abs(values), smallest))[1] - 1 - fraction_bits)


def trigonometric(x, y):
    return np.select([abs(x) <= 2 * math.pi, abs(x) <= 100 * math.pi], [2**-20.5, 2**-14.7], math.inf)


# The largest error that the PTX ISA states, for the last operand x and the result y.
BOUNDS = {
    r"div\.(approx|full).*f32": lambda x, y: 2 * ulp(y, "f32"),
    r"rcp\.approx.*f32": lambda x, y: ulp(y, "f32"),
    r"sqrt\.approx.*f32": lambda x, y: 2**-23 * abs(y),
    r"rsqrt\.approx.*f32": lambda x, y: 2**-22.9 * abs(y),
    r"(sin|cos)\.approx.*f32": trigonometric,
    r"lg2\.approx.*f32": lambda x, y: 2**-22 * np.where((x > 0.5) & (x < 2), 1, abs(y)),
    r"ex2\.approx.*f32": lambda x, y: 2 * ulp(y, "f32"),
    r"tanh\.approx\.f32": lambda x, y: 2**-11 * abs(y),
    r"ex2\.approx\.f16": lambda x, y: np.maximum(2**-9.9 * abs(y), ulp(y, "f16")),
    r"tanh\.approx\.f16": lambda x, y: 2**-10.987,
    r"ex2\.approx\.ftz\.bf16": lambda x, y: 2**-7 * abs(y),
    r"tanh\.approx\.bf16": lambda x, y: 2**-8,
    # It states none for these. The first two compute only the upper 32 bits.
    r"(rcp|rsqrt)\.approx\.ftz\.f64": lambda x, y: 2**32 * ulp(y, "f64"),
    r"rsqrt\.approx\.f64": lambda x, y: ulp(y, "f64"),
}


def error_bound(form):
    """None for an exact instruction."""
    return next((bound for pattern, bound in BOUNDS.items() if re.match(pattern, form.text)), None)


@np.errstate(all="ignore")
def is_near(form, operands, expected, actual):
    """The CPU device rounds the true value, which adds half an ulp. Infinities, NaNs and signs of zero must be equal."""
    kind, near = lane_kind(form.results[0]), True
    for shift in range(0, width(form.results[0]), width(kind)):
        x, gpu, cpu = (decode(bits >> shift, kind) for bits in (operands[-1], expected, actual))
        limit = error_bound(form)(x, np.maximum(abs(gpu), abs(cpu))) + ulp(cpu, kind) / 2
        is_finite = np.isfinite(gpu) & np.isfinite(cpu) & (gpu != cpu)
        near &= ((expected ^ actual) >> shift & 2 ** width(kind) - 1 == 0) | is_finite & (abs(gpu - cpu) <= limit)
    return near


def nans(form, operands, results):
    return np.isnan(decode(results, form.results[0]))


def nans_among_several(form, operands, results):
    return nans(form, operands, results) & (np.isnan(decode(operands, "f64")).sum(axis=0) > 1)


def everything(form, operands, results):
    return True


# For the forms that match, which results are left open. docs/cpu-device.md lists them too.
EXCEPTIONS = {
    # Which of several f64 NaNs comes out depends on the order in which a compiler leaves the operands.
    r"^(add|sub|mul|div|fma|mad|min|max)\S*\.f64 |atom.*add\.f64|red.*add\.f64": nans_among_several,
    r"^(wmma\.)?mma\S*\.f64 ": nans,
    # LLVM and ptxas each simplify operations on a constant, as x * 1 to x, and then a NaN's bits are not the usual.
    r"^(add|sub|mul|div|fma|min|max|sqrt|rcp|neg|cvt)\S*\.f(32|64) .*, (0[fd]|-?\d[.e])": nans,
    # Here ptxas 13.0 departs from the ISA, and with a constant also from what it does with a register. Ferrule does not.
    r"^sh[lr]\.[bsu]16 .*, 65536;": everything,
    r"^bfe\.s32 .*, (32|63|64), \d+;": everything,
    r"^bfi\.b32 .*, (5|31), (32|64);": everything,
    r"fns\.b32 .*, \$3;": lambda form, operands, results: operands[2] == 2**31,
}


@np.errstate(all="ignore")
def settled(form, operands, results):
    """With all ones for what is left open. That is a NaN too, so a number in a NaN's place still shows."""
    for pattern, is_open in EXCEPTIONS.items():
        if re.search(pattern, form.text):
            results = np.where(is_open(form, operands, results), ~np.uint64(0), results)
    return results
