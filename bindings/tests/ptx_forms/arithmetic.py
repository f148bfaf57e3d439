"""The forms that compute a value from registers. The patterns are generous: ptxas says which of them exist."""

import itertools

from ptx_forms.form import FORMATS, forms, vector, width
from ptx_forms.operands import edges

INTEGERS = ("s16", "u16", "s32", "u32", "s64", "u64")
BITS = ("b16", "b32", "b64")
FLOATS = (*FORMATS, "f16x2", "bf16x2")
ROUNDING = "<|.rn|.rz|.rm|.rp>"
COMPARISON = "<eq|ne|lt|le|gt|ge|lo|ls|hi|hs|equ|neu|ltu|leu|gtu|geu|num|nan>"


def uniform(pattern, kind, arity):
    return forms(f"{pattern}.{kind}", f"{kind} <-" + f" {kind}" * arity)


def integers():
    for kind in (*INTEGERS, "s16x2", "u16x2"):
        yield from uniform("<abs|neg>", kind, 1)
        yield from uniform("<add|sub|mul.lo|mul.hi|mul24.lo|mul24.hi|div|rem|min|max><|.sat|.relu>", kind, 2)
        yield from uniform("<mad.lo|mad.hi|mad24.lo|mad24.hi|sad><|.sat>", kind, 3)
    for kind in INTEGERS[:4]:
        wide = f"{kind[0]}{2 * width(kind)}"
        yield from forms(f"mul.wide.{kind}", f"{wide} <- {kind} {kind}")
        yield from forms(f"mad.wide.{kind}", f"{wide} <- {kind} {kind} {wide}")
    yield from forms("<dp4a|dp2a.lo|dp2a.hi>.<u32|s32>.<u32|s32>", "b32 <- b32 b32 b32")


def lanes():
    """The SIMD video instructions, on whole words."""
    words = "b32 <- b32 b32 b32"
    for kind in ("s32", "u32"):
        types = f"<2|4>.{kind}.{kind}"
        yield from forms(f"<vadd|vsub>{types}.{kind}<|.sat>", words)
        yield from forms(f"vabsdiff{types}.{kind}<|.sat|.add>", words)
        yield from forms(f"<vavrg|vmin|vmax>{types}.{kind}", words)
        yield from forms(f"vset{types}.<eq|ne|lt|le|gt|ge>", words)


def carry_chains():
    """Each way of setting the flag, then of passing it on, then of reading it."""
    for kind in INTEGERS[2:]:
        first = f"<add.cc.{kind} $0, $3, $4|sub.cc.{kind} $0, $3, $4|mad.lo.cc.{kind} $0, $3, $4, $5|mad.hi.cc.{kind} $0, $3, $4, $5>"
        last = f"<addc.{kind} $2, 0, 0|subc.{kind} $2, 0, 0>"
        signature = f"{kind} {kind} {kind} <- {kind} {kind} {kind}"
        yield from forms(f"{first}; <addc|subc>.cc.{kind} $1, $5, $4; {last};", signature)
        yield from forms(f"{first}; madc.<lo|hi><|.cc>.{kind} $1, $5, $4, $3; {last};", signature)


def bits():
    for kind in (*BITS, "pred"):
        yield from uniform("<not|cnot|brev|mov>", kind, 1)
        yield from uniform("<and|or|xor>", kind, 2)
    for kind in BITS + INTEGERS:
        yield from forms(f"<shl|shr|bmsk.clamp|bmsk.wrap|szext.clamp|szext.wrap>.{kind}", f"{kind} <- {kind} u32")
        yield from forms(f"<popc|clz|bfind|bfind.shiftamt>.{kind}", f"u32 <- {kind}")
        yield from forms(f"bfe.{kind}", f"{kind} <- {kind} u32 u32")
        yield from forms(f"bfi.{kind}", f"{kind} <- {kind} {kind} u32 u32")
        field = "<0|5|31|32|63|64|261>, <0|1|9|27|32|64|265>"
        yield from forms(f"bfe.{kind} $0, $1, {field};", f"{kind} <- {kind}")
        yield from forms(f"bfi.{kind} $0, $1, $2, {field};", f"{kind} <- {kind} {kind}")
    words = "b32 <- b32 b32 b32"
    yield from forms("shf.<l|r>.<wrap|clamp>.b32 $0, $1, $2, <$3|0|7|32|33>;", words)
    yield from forms("prmt.b32<|.f4e|.b4e|.rc8|.ecl|.ecr|.rc16> $0, $1, $2, <$3|0x9c41|2>;", words)
    # The ISA defines fns for bases up to 31.
    yield from forms("and.b32 t, $2, 31; fns.b32 $0, $1, t, <$3|0|1|-1|5|-5>;", "b32 <- b32 u32 s32")
    yield from forms(f"lop3.b32 $0, $1, $2, $3, <{'|'.join(map(str, range(256)))}>;", words)
    yield from forms("lop3.<and|or>.b32 $0|$1, $2, $3, $4, <0x80|0x96>, $5;", "b32 pred <- b32 b32 b32 pred")
    yield from forms("lop3.<and|or>.b32 _|$0, $1, $2, $3, 0x80, $4;", "pred <- b32 b32 b32 pred")


def floats():
    for kind in FLOATS:
        yield from uniform(f"<add|sub|mul>{ROUNDING}<|.ftz><|.sat>", kind, 2)
        # The ISA rounds halves only to nearest. ptxas takes more for bf16, and makes nonsense of it.
        yield from uniform(f"<fma|mad>{'.rn' if '16' in kind else ROUNDING}<|.ftz><|.sat|.relu>", kind, 3)
        yield from uniform("div.<approx|full|rn|rz|rm|rp><|.ftz>", kind, 2)
        yield from uniform("<rcp|sqrt>.<approx|rn|rz|rm|rp><|.ftz>", kind, 1)
        yield from uniform("<rsqrt|sin|cos|lg2|ex2|tanh>.approx<|.ftz>", kind, 1)
        yield from uniform("<abs|neg><|.ftz>", kind, 1)
        yield from uniform("<min|max><|.ftz><|.NaN><|.xorsign.abs>", kind, 2)
        yield from uniform("copysign", kind, 2)
        yield from forms(f"testp.<finite|infinite|number|notanumber|normal|subnormal>.{kind}", f"pred <- {kind}")


def comparisons():
    for kind in BITS + INTEGERS + FLOATS:
        pair = f"{kind} {kind}"
        yield from forms(f"setp.{COMPARISON}<|.ftz>.{kind}", f"pred <- {pair}")
        yield from forms(f"setp.{COMPARISON}<|.ftz>.{kind} $0|$1, $2, $3;", f"pred pred <- {pair}")
        combined = f"{COMPARISON}.<and|or|xor><|.ftz>"
        if width(kind) == 16 and kind in FORMATS:
            yield from forms(f"setp.{combined}.{kind}", f"pred <- {pair} pred")
        yield from forms(f"setp.{combined}.{kind} $0|$1, $2, $3, !$4;", f"pred pred <- {pair} pred")
        for result in ("u16", "s16", "u32", "s32", *FLOATS):
            yield from forms(f"set.{COMPARISON}<|.ftz>.{result}.{kind}", f"{result} <- {pair}")
            yield from forms(f"set.{combined}.{result}.{kind}", f"{result} <- {pair} pred")
        yield from forms(f"selp.{kind}", f"{kind} <- {pair} pred")
        for sign in ("s32", "f32"):
            yield from forms(f"slct<|.ftz>.{kind}.{sign}", f"{kind} <- {pair} {sign}")


def conversions():
    kinds = ("s8", "u8", *INTEGERS, *FORMATS)
    rounding = "<|.rn|.rz|.rm|.rp|.rna|.rni|.rzi|.rmi|.rpi>"
    for result, source in itertools.product((*kinds, "tf32"), kinds):
        modifiers = "<|.ftz><|.sat>" + ("<|.relu><|.satfinite>" if source == "f32" else "")
        yield from forms(f"cvt{rounding}{modifiers}.{result}.{source}", f"{result} <- {source}")
        # A wider register is cut when it is read, and extended when it is written.
        if result[0] in "su" and width(result) < 64:
            held = source if source in FORMATS else "b64"
            yield from forms(f"cvt<|.rzi><|.sat>.{result}.{source}", f"b64 <- {held}")
    for result in ("f16x2", "bf16x2"):
        yield from forms(f"cvt{rounding}<|.ftz><|.relu><|.satfinite>.{result}.f32", f"{result} <- f32 f32")
    for pair in ("e4m3x2", "e5m2x2"):
        yield from forms(f"cvt.rn.satfinite<|.relu>.{pair}.f32", "b16 <- f32 f32")
        yield from forms(f"cvt.rn.satfinite<|.relu>.{pair}.f16x2", "b16 <- f16x2")
        yield from forms(f"cvt.rn<|.relu>.f16x2.{pair}", "f16x2 <- b16")


def moves():
    for kind in (*INTEGERS, "f32", "f64"):
        yield from uniform("mov", kind, 1)
    for whole, count in itertools.product(BITS, (2, 4)):
        if (bits := width(whole) // count) >= 8:
            parts = f"b{bits} " * count
            yield from forms(f"mov.{whole} $0, {vector(1, count)};", f"{whole} <- {parts}")
            yield from forms(f"mov.{whole} {vector(0, count)}, ${count};", f"{parts} <- {whole}")
    for count in (2, 4):
        words = "b32 " * count
        text = f".reg .v{count} .b32 v; mov.v{count}.b32 v, {vector(count, count)}; mov.b32 v.x, v.y;"
        yield from forms(f"{text} mov.v{count}.b32 {vector(0, count)}, v;", f"{words} <- {words}")


def literals(kind, count):
    prefix = {"f32": "0f", "f64": "0d"}.get(kind, "0x")
    return "<" + "|".join(f"{prefix}{value:0{width(kind) // 4}x}" for value in edges(kind)[:count]) + ">"


def constants():
    """A constant operand lets LLVM and ptxas fold or rewrite the instruction, by rules that must agree."""
    for kind in INTEGERS:
        yield from forms(f"<div|rem|mul.hi|min>.{kind} $0, $1, {literals(kind, 9)};", f"{kind} <- {kind}")
        yield from forms(
            f"<shr.{kind}|shl.b{width(kind)}> $0, $1, <0|15|16|31|32|63|64|65536|-1>;", f"{kind} <- {kind}"
        )
    for kind in ("f32", "f64"):
        each = literals(kind, 11)
        yield from forms(f"<add.rn|sub.rn|mul.rn|div.rn|min|max|copysign>.{kind} $0, $1, {each};", f"{kind} <- {kind}")
        yield from forms(f"<sub.rn|div.rn|copysign>.{kind} $0, {each}, $1;", f"{kind} <- {kind}")
        yield from forms(f"fma.rn.{kind} $0, $1, {each}, $2;", f"{kind} <- {kind} {kind}")
        yield from forms(f"fma.rn.{kind} $0, $1, $2, {each};", f"{kind} <- {kind} {kind}")
        yield from forms(f"setp.<lt|neu>.{kind} $0, $1, {each};", f"pred <- {kind}")
        yield from forms(f"<sqrt.rn|rcp.rn|neg|cvt.rni.{kind}>.{kind} $0, {each};", f"{kind} <-")
        yield from forms(f"cvt.rzi.<s32|u32>.{kind} $0, {each};", "b32 <-")
        yield from forms(f"add.rn.{kind} $0, $1, <0.1|-1e-40|1e39|0f3dcccccd|0d3fb999999999999a>;", f"{kind} <- {kind}")


FAMILIES = (integers, lanes, carry_chains, bits, floats, comparisons, conversions, moves, constants)
