"""The ABI's types and their edge values. A value is held as its bits, and nothing here comes from the linker."""

import math
import random
import struct
from collections.abc import Iterator
from dataclasses import dataclass

THREADS = 256
"""Each case runs in one block of so many threads, and each thread has values of its own."""

FLOAT_FORMATS = {"f8e4m3": (4, 3), "f8e5m2": (5, 2), "f16": (5, 10), "bf16": (8, 7), "f32": (8, 23), "f64": (11, 52)}
"""The bits of the exponent and of the fraction."""

SCALARS = ["bool", "i8", "i16", "i32", "i64", "u8", "u16", "u32", "u64", *FLOAT_FORMATS]


@dataclass(frozen=True)
class Lanes:
    """An array inside a struct."""

    element: str
    count: int


@dataclass(frozen=True)
class Struct:
    name: str
    fields: tuple[tuple[str, "str | Lanes | Struct"], ...]
    align: int | None = None


Type = str | Struct


def leaves(kind: Type | Lanes) -> list[str]:
    """The scalars that a value is made of, in order."""
    if isinstance(kind, Struct):
        return [leaf for _, part in kind.fields for leaf in leaves(part)]
    return [kind.element] * kind.count if isinstance(kind, Lanes) else [kind]


def structs_in(kind: Type | Lanes | None) -> Iterator[Struct]:
    """The inner ones first."""
    if isinstance(kind, Struct):
        for _, part in kind.fields:
            yield from structs_in(part)
        yield kind


def width(scalar: str) -> int:
    if scalar in FLOAT_FORMATS:
        return 1 + sum(FLOAT_FORMATS[scalar])
    return 8 if scalar == "bool" else int(scalar[1:])


def number(scalar: str, bits: int) -> int | float:
    if scalar not in FLOAT_FORMATS:
        return bits - (bits >> (width(scalar) - 1) << width(scalar)) if scalar[0] == "i" else bits
    if scalar == "bf16":
        return number("f32", bits << 16)
    if scalar == "f8e5m2":
        return number("f16", bits << 8)
    if scalar == "f8e4m3":
        # It has no infinity, and its last value is its one NaN.
        exponent, fraction = bits >> 3 & 15, bits & 7
        size = math.nan if bits & 0x7F == 0x7F else math.ldexp(fraction + 8 * bool(exponent), max(exponent, 1) - 10)
        return -size if bits >> 7 else size
    code = {"f16": "<e", "f32": "<f", "f64": "<d"}[scalar]
    return float(struct.unpack(code, bits.to_bytes(width(scalar) // 8, "little"))[0])


def bits_of(scalar: str, value: int | float) -> int:
    """Integers wrap. A float must be one that the type holds."""
    if scalar not in FLOAT_FORMATS:
        return int(value != 0) if scalar == "bool" else int(value) % 2 ** width(scalar)
    if scalar == "bf16":
        return bits_of("f32", value) >> 16
    if scalar.startswith("f8"):
        return next(bits for bits in range(256) if repr(number(scalar, bits)) == repr(float(value)))
    return int.from_bytes(struct.pack({"f16": "<e", "f32": "<f", "f64": "<d"}[scalar], value), "little")


def spell(scalar: str, bits: int) -> str:
    return f"{number(scalar, bits)!r} ({bits:#x})"


def is_nan(scalar: str, bits: int) -> bool:
    return math.isnan(number(scalar, bits))


def edges(scalar: str) -> list[int]:
    if scalar == "bool":
        return [0, 1]
    top = 1 << width(scalar) - 1
    if scalar not in FLOAT_FORMATS:
        near_powers = (2**power + step for power in (0, 1, 7, 8, 15, 16, 31, 32, 63) for step in (-1, 0, 1))
        return list(dict.fromkeys(bits_of(scalar, sign * value) for value in near_powers for sign in (1, -1)))
    normal = 1 << FLOAT_FORMATS[scalar][1]
    infinity = top - normal
    one = (infinity >> 1) & -normal
    # Zero, the subnormals' ends, the normals' ends, one, infinity, and NaNs that are signalling, quiet and full.
    sizes = [
        0,
        1,
        normal - 1,
        normal,
        infinity - 1,
        one,
        one + 1,
        infinity,
        infinity + 1,
        infinity + normal // 2,
        top - 1,
    ]
    return [size | sign for size in sizes for sign in (0, top)]


def extremes(scalar: str) -> tuple[int, int]:
    """The least and the greatest value. Of a float, the negative one nearest zero and the greatest that is finite."""
    top = 1 << width(scalar) - 1
    if scalar not in FLOAT_FORMATS:
        return (0, 1) if scalar == "bool" else (top, top - 1) if scalar[0] == "i" else (0, 2 * top - 1)
    return top + 1, top - 2 if scalar == "f8e4m3" else top - (1 << FLOAT_FORMATS[scalar][1]) - 1


def edge_values(scalar: str, seed: str) -> list[int]:
    """One for each thread: the edges, and then any bits."""
    chance = random.Random(seed)
    others = [chance.getrandbits(1 if scalar == "bool" else width(scalar)) for _ in range(THREADS)]
    return (edges(scalar) + others)[:THREADS]


def exact_values(scalar: str, seed: str, count: int = THREADS) -> list[int]:
    """Values so short that a weighted sum of them is exact in an f64, whatever its order and its fusing."""
    chance = random.Random(seed)
    if scalar in FLOAT_FORMATS:
        limit = 2 ** min(FLOAT_FORMATS[scalar][1] + 1, 34)
        return [bits_of(scalar, chance.randrange(1 - limit, limit) / 4) for _ in range(count)]
    limit = 2 if scalar == "bool" else 2 ** min(width(scalar), 36)
    shift = limit // 2 if scalar[0] == "i" else 0
    return [bits_of(scalar, chance.randrange(limit) - shift) for _ in range(count)]
