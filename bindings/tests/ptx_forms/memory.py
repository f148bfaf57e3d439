"""The forms that use memory. Each thread has cells of its own, which the prologue in kernels.py sets up."""

import itertools

from ptx_forms.form import forms, vector, width

KINDS = ("b8", "u8", "s8", "b16", "u16", "s16", "b32", "u32", "s32", "b64", "u64", "s64", "f32", "f64")
CELLS = {
    "%global": ".global",
    "%shared": ".shared",
    "%local": ".local",
    "%generic_global": "",
    "%generic_shared": "",
    "%generic_local": "",
}
SCOPE = "<.cta|.gpu|.sys>"


def shapes():
    """The end of an opcode, the kind of register, and how many. A register may be wider than what it holds."""
    for kind, count in itertools.product(KINDS, (1, 2, 4)):
        widths = [bits for bits in (8, 16, 32, 64) if bits == width(kind) or (bits > width(kind) and kind[0] != "f")]
        for bits in widths if width(kind) * count <= 128 else ():
            yield f".v{count}" * (count > 1) + f".{kind}", kind if kind[0] == "f" else f"b{bits}", count


def registers(first, count):
    return vector(first, count) if count > 1 else f"${first}"


def load(cell, space, opcode, kind, count):
    fill = f"st{space}.v2.b64 [{cell}+16], {vector(count, 2)};"
    return forms(f"{fill} {opcode} {registers(0, count)}, [{cell}+16];", f"{kind} " * count + "<- b64 b64")


def store(cell, space, opcode, kind, count):
    text = f"st{space}.v2.b64 [{cell}], {{-1, -1}}; {opcode} [{cell}], {registers(2, count)};"
    return forms(f"{text} ld{space}.v2.b64 {{$0, $1}}, [{cell}];", "b64 b64 <-" + f" {kind}" * count)


def accesses():
    for ending, kind, count in shapes():
        for cell, space in CELLS.items():
            yield from load(cell, space, f"ld{space}{ending}", kind, count)
            yield from store(cell, space, f"st{space}{ending}", kind, count)
        # These stay assembly when they are lifted.
        yield from load("%global", ".global", f"ld.<volatile|relaxed.gpu>.global{ending}", kind, count)
        yield from store("%global", ".global", f"st.<volatile|relaxed.gpu>.global{ending}", kind, count)
        results = registers(0, count)
        for opcode, table in (("ld.const", "const_table"), ("ld.global.nc", "global_table")):
            text = f"and.b64 low, ${count}, 496; mov.u64 address, {table}; add.u64 address, address, low;"
            yield from forms(f"{text} {opcode}{ending} {results}, [address];", f"{kind} " * count + "<- b64")
        yield from forms(f"ldu.global{ending} {results}, [global_table+32];", f"{kind} " * count + "<-")
    for cell in ("%global", "%shared", "%local"):
        space = CELLS[cell]
        text = f".reg .b128 w; mov.b128 w, {{$2, $3}}; st{space}.b128 [{cell}], w; ld{space}.b128 w, [{cell}];"
        yield from forms(f"{text} mov.b128 {{$1, $0}}, w;", "b64 b64 <- b64 b64")


def qualified_accesses():
    """Orders and cache hints change no value, so one type does for them."""
    hints = "|.L1::evict_normal|.L1::evict_first|.L1::evict_last|.L1::evict_unchanged|.L1::no_allocate"
    for cell, space in [*CELLS.items(), ("%shared", ".shared::cta")]:
        # The ISA allows an order in global and shared memory only.
        orders = "<.weak|.volatile>" if "local" not in cell else ".weak"
        for order in (orders, f"<.relaxed|.acquire|.release>{SCOPE}")[: 1 if "local" in cell else 2]:
            yield from load(cell, space, f"ld{order}{space}.s16", "b32", 1)
            yield from store(cell, space, f"st{order}{space}.u16", "b32", 1)
        if "global" in cell:
            yield from load(
                cell, space, f"ld{space}<.ca|.cg|.cs|.lu|.cv{hints}|.L2::64B|.L2::128B|.L2::256B>.s16", "b32", 1
            )
            yield from store(cell, space, f"st{space}<.wb|.cg|.cs|.wt{hints}>.u16", "b32", 1)
    yield from forms(
        "createpolicy.fractional.L2::<evict_last|evict_normal|evict_first|evict_unchanged>.b64 policy, 0.5; "
        "st.global.L2::cache_hint.b32 [%global], $1, policy; ld.global.L2::cache_hint.b32 $0, [%global], policy;",
        "b32 <- b32",
    )
    between = "membar.cta|membar.gl|membar.sys|nanosleep.u32 1|pmevent 1|prefetch.global.L1 [%global]"
    between += "|prefetch.L2 [%generic_global]|prefetch.local.L1 [%local]|prefetchu.L1 [%generic_global]"
    between += "|griddepcontrol.wait|griddepcontrol.launch_dependents"
    for middle in (f"<{between}>", f"fence<|.sc|.acq_rel>{SCOPE}"):
        yield from forms(f"st.global.b32 [%global], $1; {middle}; ld.global.b32 $0, [%global];", "b32 <- b32")


def atomic(cell, space, ending, kind, qualifiers=""):
    """The results are what the cell held before and after."""
    fill, read = f"st{space}.b{width(kind)} [{cell}+8]", f"ld{space}.b{width(kind)} $0, [{cell}+8];"
    pair = f"{kind} {kind}"
    if ending == "cas":
        text = f"{fill}, $2; atom{qualifiers}{space}.cas.{kind} $1, [{cell}+8], $3, $4; {read}"
        return forms(text, f"{pair} <- {pair} {kind}")
    opcode = f"{qualifiers}{space}.{ending}.{kind}"
    return [
        *forms(f"{fill}, $2; atom{opcode} $1, [{cell}+8], $3; {read}", f"{pair} <- {pair}"),
        *forms(f"{fill}, $1; red{opcode} [{cell}+8], $2; {read}", f"{kind} <- {pair}"),
    ]


def atomics():
    operations = "<and|or|xor|exch|add|add.noftz|inc|dec|min|max>"
    for cell, space in CELLS.items():
        if "local" in cell:
            continue
        for kind in (*KINDS[3:], "f16", "bf16", "f16x2", "bf16x2"):
            yield from atomic(cell, space, operations, kind)
            yield from atomic(cell, space, "cas", kind)
        for ending, kind in (("add", "u32"), ("add", "f32"), ("cas", "b64")):
            yield from atomic(cell, space, ending, kind, "<|.relaxed|.acquire|.release|.acq_rel><|.cta|.gpu|.sys>")
    for kind, count in itertools.product(("f32", "f16", "bf16", "f16x2", "bf16x2"), (2, 4)):
        ending, bits = f"add{'.noftz' * (kind != 'f32')}.v{count}.{kind}", f"v{count}.b{width(kind)}"
        old, given = vector(2 * count, count), vector(3 * count, count)
        for update in (f"atom.global.{ending} {vector(count, count)},", f"red.global.{ending}"):
            clear = " ".join(f"mov.b{width(kind)} ${count + index}, 0;" for index in range(count))
            yield from forms(
                f"{clear} st.global.{bits} [%global], {old}; {update} [%global], {given}; "
                f"ld.global.{bits} {vector(0, count)}, [%global];",
                f"{kind} " * 2 * count + "<-" + f" {kind}" * 2 * count,
            )
    # The whole block updates one cell, by operations whose order does not matter.
    for kind in ("b32", "u32", "s32", "b64", "u64", "s64"):
        yield from forms(
            f"bar.sync 0; setp.eq.u32 p, %thread, 0; @p st.shared.{kind} [shared_cells], $1; bar.sync 0; "
            f"red.shared.<add|min|max|and|or|xor>.{kind} [shared_cells], $1; bar.sync 0; "
            f"ld.shared.{kind} $0, [shared_cells]; bar.sync 0;",
            f"{kind} <- {kind}",
        )


def copies():
    start = "st.shared.v2.b64 [%shared], {-1, -1}; and.b64 low, $2, 496; mov.u64 address, global_table; add.u64 address, address, low;"
    wait = "<cp.async.wait_all|cp.async.commit_group; cp.async.commit_group; cp.async.wait_group 1>"
    for size in (4, 8, 16):
        yield from forms(
            f"{start} rem.u32 t, $3, {size + 1}; "
            f"cp.async.<ca|cg>.shared.global<|.L2::128B> [%shared], [address], {size}<|, t|, 3|, $4>; "
            f"{wait}; ld.shared.v2.b64 {{$0, $1}}, [%shared];",
            "b64 b64 <- b64 u32 pred",
        )


def addresses():
    """Addresses differ between devices, so these look at what lies there."""
    for space in ("global", "shared", "shared::cta", "local"):
        cell = space.removesuffix("::cta")
        yield from forms(f"isspacep.{space} $0, %generic_<global|shared|local>;", "pred <-")
        text = f"cvta.{space}.u64 address, %{cell}; st.b32 [address+4], $1; cvta.to.{space}.u64 address, address;"
        yield from forms(f"{text} ld.{space}.b32 $0, [address+4];", "b32 <- b32")
    yield from forms("cvta.const.u64 address, const_table; ld.b32 $0, [address+4];", "b32 <-")
    yield from forms("cvt.u32.u64 t, %shared; st.shared.b32 [t+4], $1; ld.b32 $0, [%generic_shared+4];", "b32 <- b32")
    yield from forms(
        "stacksave.u64 high; and.b64 low, $2, 56; add.u64 policy, low, 8; alloca.u64 address, policy<|, 16>; "
        "add.u64 address, address, low; st.local.b64 [address], $1; ld.local.u16 $0, [address+2]; stackrestore.u64 high;",
        "b32 <- b64 b64",
    )


FAMILIES = (accesses, qualified_accesses, atomics, copies, addresses)
