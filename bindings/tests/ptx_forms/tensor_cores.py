"""The forms of wmma and wgmma."""

import itertools

from ptx_forms.form import forms, vector, width

WMMA_SHAPES = {
    (16, 16, 16): ("f16", "bf16", "s8", "u8"),
    (32, 8, 16): ("f16", "bf16", "s8", "u8"),
    (8, 32, 16): ("f16", "bf16", "s8", "u8"),
    (16, 16, 8): ("tf32",),
    (8, 8, 4): ("f64",),
}
SUMS = {"f16": ("f16", "f32"), "bf16": ("f32",), "tf32": ("f32",), "s8": ("s32",), "u8": ("s32",), "f64": ("f64",)}


def register_kind(kind):
    return {8: "b32", 16: f"{kind}x2"}.get(width(kind), kind)


def sides(shape, matrix):
    m, n, k = shape
    return {"a": (m, k), "b": (k, n)}.get(matrix, (m, n))


def fragment(shape, matrix, kind):
    """A factor of f16 has eight registers, whatever its size."""
    rows, columns = sides(shape, matrix)
    count = rows * columns * width(kind) // 32 // width(register_kind(kind))
    return [register_kind(kind)] * (8 if kind == "f16" and matrix in "ab" else count)


def move_fragment(shape, matrix, kind, layout, space=".shared", cell="%shared"):
    """The matrix lies in the warp's 1,024 bytes of cells, with gaps between its lines if it fills half at most."""
    rows, columns = sides(shape, matrix)
    line = columns if layout == "row" else rows
    stride = f", {2 * line}" * (rows * columns * width(kind) <= 4096)
    # A stride is a multiple of 16 bytes.
    assert stride or line * width(kind) % 128 == 0
    registers = fragment(shape, matrix, kind)
    count, ending = len(registers), "sync.aligned.{}.m{}n{}k{}{}.{}".format(layout, *shape, space, kind)
    start = f"mov.u32 t, %laneid; mul.wide.u32 low, t, 32; sub.u64 address, {cell}, low; bar.warp.sync -1;"
    if matrix == "d":
        return forms(
            f"{start} st{space}.v2.b64 [{cell}], {{0, 0}}; st{space}.v2.b64 [{cell}+16], {{0, 0}}; bar.warp.sync -1; "
            f"wmma.store.d.{ending} [address], {vector(4, count)}{stride}; bar.warp.sync -1; "
            f"ld{space}.v2.b64 {{$0, $1}}, [{cell}]; ld{space}.v2.b64 {{$2, $3}}, [{cell}+16];",
            "b64 b64 b64 b64 <- " + " ".join(registers),
        )
    return forms(
        f"{start} st{space}.v2.b64 [{cell}], {vector(count, 2)}; st{space}.v2.b64 [{cell}+16], {vector(count + 2, 2)}; "
        f"bar.warp.sync -1; wmma.load.{matrix}.{ending} {vector(0, count)}, [address]{stride}; bar.warp.sync -1;",
        " ".join(registers) + " <- b64 b64 b64 b64 b64",
    )


def multiply_fragments(shape, layouts, kind, result, addend, saturation=""):
    parts = [fragment(shape, *each) for each in (("d", result), ("a", kind), ("b", kind), ("c", addend))]
    starts = itertools.accumulate(map(len, parts), initial=0)
    lists = ", ".join(vector(start, len(part)) for start, part in zip(starts, parts, strict=False))
    types = f"{result}.{addend}" if kind == "f16" else f"{result}.{kind}.{kind}.{addend}"
    return forms(
        "wmma.mma.sync.aligned.{}.m{}n{}k{}.{}{} {};".format(layouts, *shape, types, saturation, lists),
        " ".join([*parts[0], "<-", *parts[1], *parts[2], *parts[3]]),
    )


def warp_matrices():
    for shape, kinds in WMMA_SHAPES.items():
        sums = dict.fromkeys(total for kind in kinds for total in SUMS[kind])
        operands = [*itertools.product("ab", (kind for kind in kinds if kind != "u8")), *itertools.product("cd", sums)]
        for (matrix, kind), layout in itertools.product(operands, ("row", "col")):
            yield from move_fragment(shape, matrix, kind, layout)
        for kind in kinds:
            for result, addend in itertools.product(SUMS[kind], repeat=2):
                yield from multiply_fragments(shape, "row.col", kind, result, addend)
            total = SUMS[kind][-1]
            yield from multiply_fragments(shape, "col.row", kind, total, total, ".satfinite" * (total == "s32"))
    for space, cell in ((".global", "%global"), ("", "%generic_global"), ("", "%generic_shared")):
        yield from move_fragment((16, 16, 16), "a", "u8", "row", space, cell)
        yield from move_fragment((16, 16, 16), "d", "f32", "col", space, cell)


# What may vary in a word of each type without changing its size much: signs and fractions.
NOISE = {"f16": 0x83FF83FF, "bf16": 0x807F807F, "tf32": 0x807FFFFF}
SWIZZLES = {16: 0, 128: 1, 64: 2, 32: 3}


def descriptor(row_width, start=0, phase=0, stride=None):
    """Without the address of `tiles`. The strides leave gaps between the atoms."""
    leading = 2176 if row_width == 16 else 32 * row_width
    stride = stride or 16 * row_width
    return start >> 4 | leading >> 4 << 16 | stride >> 4 << 32 | phase << 49 | SWIZZLES[row_width] << 62


def product(types, columns=8, left=None, right=None, flags="1", saturation=""):
    """Fills 32 KB of shared memory from one operand, and multiplies what the two descriptors find in its halves.
    Without the left one, that factor is in registers."""
    total, kind, _ = types.split(".")
    bits = 8 if kind[0] == "e" else width(kind)
    word = "b32" if bits == 8 else register_kind(kind)
    sums = [register_kind(total)] * (columns * width(total) // 64)
    count, held = len(sums), [word] * 4 * (left is None)
    # Few sums of random 8-bit floats are finite, so half of the blocks keep to small ones.
    small = "@p and.b32 t, t, 0xbfbfbfbf;" * (kind[0] == "e")
    moves = " ".join(f"mov.b32 ${index}, ${count + 1 + index % 4};" for index in range(count))
    return forms(
        "bar.sync 0; and.b32 t, %block, 1; setp.eq.u32 p, t, 0; mov.u64 address, tiles; mul.lo.u32 u, %thread, 64; "
        "fill: mul.lo.u32 t, u, 0x9e3779b1; mul.hi.u32 t, t, t; mul.lo.u32 t, t, 0x85ebca6b; "
        f"and.b32 t, t, {NOISE.get(kind, 0xFFFFFFFF):#x}; xor.b32 t, t, ${count}; {small} "
        "mad.wide.u32 low, u, 4, address; st.shared.b32 [low], t; add.u32 u, u, 1; and.b32 t, u, 63; "
        "setp.ne.u32 q, t, 0; @q bra fill; fence.proxy.async; bar.sync 0; shr.u64 address, address, 4; "
        f"add.u64 low, address, {left or 0:#x}; add.u64 high, address, {(right or descriptor(16)) + 1024:#x}; {moves} "
        f"wgmma.fence.sync.aligned; wgmma.mma_async.sync.aligned.m64n{columns}k{256 // bits}{saturation}.{types} "
        f"{vector(0, count)}, {vector(count + 5, 4) if held else 'low'}, high, {flags}; "
        "wgmma.commit_group.sync.aligned; wgmma.wait_group.sync.aligned 0;",
        " ".join([*sums, "<-", word, *sums[:1] * 4, *held]),
    )


def warpgroup_matrices():
    plain, halves = descriptor(16), "f32.f16.f16"
    for types in ("f16.f16.f16", halves, "f32.bf16.bf16"):
        yield from product(types, 16, plain, flags="<1, 1, 1|p, -1, 1>, 0, 0")
        yield from product(types, flags="1, 1, -1, 1")
    yield from product(halves, flags="0, -1, -1, 0")
    for left in (plain, None):
        yield from product("f32.tf32.tf32", 16, left, descriptor(64), "p, 1, -1")
        yield from product("s32.s8.s8", 16, left, descriptor(32), "p")
    yield from product("f32.e4m3.e4m3", flags="p, -1, 1")
    for total, a, b in itertools.product(("f16", "f32"), ("e4m3", "e5m2"), ("e4m3", "e5m2")):
        yield from product(f"{total}.{a}.{b}", 8, plain, flags="1, 1, 1")
    for a, b in itertools.product(("s8", "u8"), repeat=2):
        yield from product(f"s32.{a}.{b}", 8, plain, saturation=".satfinite")
    for row_width in SWIZZLES:
        whole = descriptor(row_width)
        yield from product(halves, 24, whole, whole, "1, 1, 1, 0, 0")
        yield from product(halves, 72, whole, whole, "1, 1, 1, 1, 1")
        # Factors that start within a row, at a later row, and where the swizzle's pattern is said to start.
        for start, phase in ((row_width // 2 // 16 * 16, 0), (row_width - 16, 0), (384, 0), (384, 3)):
            if row_width > 16:
                moved = descriptor(row_width, start, phase)
                yield from product(halves, 16, moved, moved, "1, 1, 1, <0, 1|1, 0>")
    yield from product("f16.f16.f16", 256, plain, descriptor(32, stride=256), "1, 1, 1, 0, 0")


def register_counts():
    """Alone in its kernel, all of whose registers it limits."""
    yield from forms(
        "setmaxnreg.dec.sync.aligned.u32 40; bar.sync 0; setmaxnreg.inc.sync.aligned.u32 48; not.b32 $0, $1;",
        "b32 <- b32",
    )


FAMILIES = (warp_matrices,)
WARPGROUP_FAMILIES = (warpgroup_matrices, register_counts)
