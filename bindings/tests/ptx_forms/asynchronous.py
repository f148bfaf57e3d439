"""The forms of mbarriers and of bulk and tensor copies."""

import itertools
import math

from ptx_forms.form import forms, vector, width

SHARED = ((".shared", "%shared"), (".shared::cta", "%shared"), ("", "%generic_shared"))
WAIT = "mbarrier.<test_wait|try_wait>"
# `address` becomes that of 16 bytes of the table, which $2 picks.
PICK = "and.b64 low, $2, 496; mov.u64 address, global_table; add.u64 address, address, low;"
COMPLETES = "mbarrier::complete_tx::bytes"
FINISH = "cp.async.bulk.commit_group; cp.async.bulk.wait_group 0; fence.proxy.async;"
REDUCTIONS = ("add", "min", "max", "inc", "dec", "and", "or", "xor")


def with_mbarrier(count, text, signature, before=""):
    """Each thread has its own, in the first half of its cell."""
    init = f"mbarrier.init.shared.b64 [%shared], {count};"
    return forms(f"{before} {init} {text} mbarrier.inval.shared.b64 [%shared];".strip(), signature)


def has_ended(result, parity):
    return f"mbarrier.test_wait.parity.shared.b64 {result}, [%shared], {parity};"


def await_first_phase(mbarrier):
    return f"again: mbarrier.test_wait.parity.shared.b64 q, [{mbarrier}], 0; @!q bra again;"


def mbarriers():
    few = "and.b32 t, $2, 1; add.u32 t, t, 1;"
    arrive = "mbarrier.arrive.shared.b64 _, [%shared];"
    for space, cell in SHARED:
        yield from forms(
            f"{few} mbarrier.init{space}.b64 [{cell}], t; mbarrier.arrive{space}.b64 low, [{cell}]; "
            f"{WAIT}{space}.b64 $0, [{cell}], low; mbarrier.test_wait.parity{space}.b64 $1, [{cell}], 1; "
            f"mbarrier.inval{space}.b64 [{cell}];",
            "pred pred <- u32",
        )
    both = f"{has_ended('$0', 0)} {has_ended('$1', 1)}"
    texts = (
        f"mbarrier.arrive.release.<cta|cluster>.shared.b64 _, [%shared]; @$3 {arrive} {both}",
        f"mbarrier.arrive.shared.b64 _, [%shared], t; {has_ended('$0', 0)} @$3 {arrive} {has_ended('$1', 1)}",
        f"@$3 {arrive} {arrive} {WAIT}.parity.acquire.cta.shared.b64 $0, [%shared], 0; {has_ended('$1', 1)}",
        f"{arrive} mbarrier.try_wait.parity.shared.b64 $0, [%shared], 0, 20; {has_ended('$1', 1)}",
        # The second phase needs one arrival only.
        f"mbarrier.arrive_drop.shared.b64 _, [%shared]; {arrive} {has_ended('$0', 0)} @$3 {arrive} {has_ended('$1', 1)}",
        f"{arrive} mbarrier.<arrive|arrive_drop>.expect_tx.shared.b64 _, [%shared], 2; {has_ended('$0', 0)} "
        f"mbarrier.complete_tx.relaxed.cta.shared.b64 [%shared], t; {has_ended('$1', 0)}",
        f"mbarrier.complete_tx.shared.b64 [%shared], t; mbarrier.expect_tx<|.relaxed.cta>.shared.b64 [%shared], 2; "
        f"{arrive} {arrive} {both}",
    )
    for text in texts:
        yield from with_mbarrier(2, text, "pred pred <- u32 pred", few)
    yield from with_mbarrier(
        9,
        "mbarrier.<arrive|arrive_drop>.noComplete.shared.b64 low, [%shared], t; mbarrier.pending_count.b64 $0, low; "
        "mbarrier.arrive.noComplete.shared.b64 low, [%shared], 1; mbarrier.pending_count.b64 $1, low;",
        "u32 u32 <- u32",
        few,
    )
    for arrival in (".noinc.shared.b64 [%shared];", f".shared.b64 [%shared]; {arrive}"):
        yield from with_mbarrier(
            1,
            f"{PICK} cp.async.ca.shared.global [%shared+16], [address], 16; cp.async.mbarrier.arrive{arrival} "
            f"{await_first_phase('%shared')} ld.shared.v2.b64 {{$0, $1}}, [%shared+16];",
            "b64 b64 <- b64",
        )
    yield from forms(
        "bar.sync 0; setp.eq.u32 p, %thread, 0; @p mbarrier.init.shared.b64 [shared_cells], 64; bar.sync 0; "
        "st.shared.b32 [%shared+16], $1; mbarrier.arrive.shared.b64 _, [shared_cells]; "
        f"{await_first_phase('shared_cells')} xor.b32 t, %thread, 37; mov.u32 u, shared_cells; mad.lo.u32 t, t, 32, u; "
        "ld.shared.b32 $0, [t+16]; bar.sync 0; @p mbarrier.inval.shared.b64 [shared_cells]; bar.sync 0;",
        "b32 <- b32",
    )


def bulk_copies():
    policy = "createpolicy.fractional.L2::evict_last.b64 policy, 0.5;"
    read = "ld.volatile.global.v2.b64 {$0, $1}, [%global+16];"
    for hint, last in (("", ""), (".L2::cache_hint", ", policy")):
        yield from with_mbarrier(
            1,
            f"{PICK} {policy} fence.mbarrier_init.release.cluster; fence.proxy.async<|.shared::cta>; "
            "cp.async.bulk.prefetch.L2.global [address], 16; mbarrier.arrive.expect_tx.shared.b64 _, [%shared], 16; "
            f"cp.async.bulk.shared::cluster.global.{COMPLETES}{hint} [%shared+16], [address], 16, [%shared]{last}; "
            f"{await_first_phase('%shared')} ld.shared.v2.b64 {{$0, $1}}, [%shared+16];",
            "b64 b64 <- b64",
        )
        yield from forms(
            f"{policy} st.shared.v2.b64 [%shared+16], {{$2, $3}}; fence.proxy.async; "
            f"cp.async.bulk.global.shared::cta.bulk_group{hint} [%global], [%shared], 32{last}; "
            "cp.async.bulk.commit_group; cp.async.bulk.commit_group; cp.async.bulk.wait_group<|.read> 1; "
            f"st.shared.v2.b64 [%shared+16], {{0, 0}}; {FINISH} {read}",
            "b64 b64 <- b64 b64",
        )
    for kind in ("b32", "u32", "s32", "b64", "u64", "s64", "f16", "bf16", "f32", "f64"):
        bits = f"b{width(kind)}"
        yield from forms(
            f"st.shared.v2.b64 [%shared], {{0, 0}}; st.global.{bits} [%global], $1; st.shared.{bits} [%shared], $2; "
            "fence.proxy.async; "
            f"cp.reduce.async.bulk.global.shared::cta.bulk_group.<add.noftz|{'|'.join(REDUCTIONS)}>.{kind} "
            f"[%global], [%shared], 16; {FINISH} ld.volatile.global.{bits} $0, [%global];",
            f"{kind} <- {kind} {kind}",
        )


# As `tensormap.replace` numbers them.
ELEMENTS = {"u8": 0, "u16": 1, "u32": 2, "s32": 3, "u64": 4, "s64": 5, "f16": 6, "f32": 7, "f64": 9, "bf16": 10}
SWIZZLES = {0: 0, 32: 1, 64: 2, 128: 3}


def describe_cells(kind, extents, box, swizzle, fill):
    """Makes `address` that of a tensor map of the block's 4,096 bytes of global cells. The axes come innermost first."""
    size = width(kind) // 8
    pitch = -(-extents[0] * size // 16) * 16 + 16
    strides = [pitch * math.prod(extents[1:axis]) for axis in range(1, len(extents) + 1)]
    assert strides.pop() <= 4096
    fields = [("global_address", 64, "low"), ("rank", 32, len(extents) - 1), ("elemtype", 32, ELEMENTS[kind])]
    fields += [("interleave_layout", 32, 0), ("swizzle_mode", 32, SWIZZLES[swizzle]), ("fill_mode", 32, fill)]
    for name, bits, values in (
        ("box_dim", 32, box),
        ("global_dim", 32, extents),
        ("global_stride", 64, strides),
        ("element_stride", 32, [1] * len(box)),
    ):
        fields += [(name, bits, f"{axis}, {value}") for axis, value in enumerate(values)]
    replace = " ".join(
        f"@p tensormap.replace.tile.{name}.shared::cta.b1024.b{bits} [shared_cells], {value};"
        for name, bits, value in fields
    )
    return (
        "st.shared.v2.b64 [%shared], {0, 0}; st.shared.v2.b64 [%shared+16], {0, 0}; bar.sync 0; "
        f"mov.u64 low, %generic_global; {replace} bar.sync 0; "
        "mov.u64 address, tensor_maps; mad.wide.u32 address, %block, 128, address; setp.lt.u32 q, %thread, 32; "
        "@q tensormap.cp_fenceproxy.global.shared::cta.tensormap::generic.release.gpu.sync.aligned "
        "[address], [shared_cells], 128; cvta.global.u64 address, address; "
        "@q fence.proxy.tensormap::generic.acquire.gpu [address], 128; bar.sync 0;"
    )


def tensor_copy(operation, kind, extents, box, swizzle=0, fill=0, start=0):
    """Each block copies another box, and some of them reach over the tensor's edges. The results are all 4,096 bytes
    on the side that is written. The box lies `start` bytes into the shared ones."""
    size, rank, loads = width(kind) // 8, len(extents), operation == "load"
    text = "bar.sync 0; setp.eq.u32 p, %thread, 0; mov.u64 high, tiles; mad.wide.u32 high, %thread, 32, high; "
    text += "st.global.v2.b64 [%global], {$4, $5}; st.global.v2.b64 [%global+16], {$6, $7}; "
    text += "st.shared.v2.b64 [high], {$8, $6}; st.shared.v2.b64 [high+16], {$5, $4}; fence.proxy.async; "
    text += describe_cells(kind, extents, box, swizzle, fill) + f" .reg .b32 {', '.join('abcde'[:rank])};"
    for axis, name in enumerate("abcde"[:rank]):
        step = 16 // size if axis == 0 else 1
        text += f" mad.lo.u32 t, %block, {7 + 6 * axis}, {axis + 1}; rem.u32 t, t, {extents[axis] // step + 1};"
        text += f" mad.lo.s32 {name}, t, {step}, {-step if loads else 0};"
    tensor, tile = f"[address, {{{', '.join('abcde'[:rank])}}}]", f"[tiles+{start}]"
    if loads:
        text += (
            " @p mbarrier.init.shared.b64 [%shared], 1; fence.proxy.async; bar.sync 0; "
            f"@p mbarrier.arrive.expect_tx.shared.b64 _, [%shared], {math.prod(box) * size}; "
            f"@p cp.async.bulk.tensor.{rank}d.shared::cluster.global.tile.{COMPLETES} {tile}, {tensor}, [%shared]; "
            f"{await_first_phase('shared_cells')} bar.sync 0; @p mbarrier.inval.shared.b64 [%shared];"
        )
    else:
        opcode = f"cp{'.reduce' * (operation != 'store')}.async.bulk.tensor.{rank}d.global.shared::cta"
        opcode += f".{operation}" * (operation != "store")
        text += f" @p {opcode}.bulk_group {tensor}, {tile}; {FINISH} bar.sync 0;"
    read, cell = ("ld.shared", "high") if loads else ("ld.volatile.global", "%global")
    text += f" {read}.v2.b64 {vector(0, 2)}, [{cell}]; {read}.v2.b64 {vector(2, 2)}, [{cell}+16];"
    return forms(text, "b64 b64 b64 b64 <- b64 b64 b64 b64 b64")


def tensor_copies():
    for operation in ("load", "store"):
        yield from tensor_copy(operation, "u8", [203], [96])
        yield from tensor_copy(operation, "u64", [5, 6, 7], [4, 3, 2])
        yield from tensor_copy(operation, "u32", [8, 3, 4, 5], [4, 2, 3, 2])
        yield from tensor_copy(operation, "u16", [16, 2, 3, 3, 4], [16, 2, 2, 2, 3], 32)
        for swizzle, start in itertools.product((32, 64, 128), (0, 384)):
            yield from tensor_copy(operation, "f16", [77, 20], [swizzle // 2, 12], swizzle, start=start)
        # Rows that are narrower than their swizzle.
        yield from tensor_copy(operation, "f32", [40, 20], [8, 12], 128)
        yield from tensor_copy(operation, "f32", [40, 20], [12, 12], 64)
    for kind in ("f16", "bf16", "f32", "f64"):
        yield from tensor_copy("load", kind, [13, 9], [16, 4], fill=1)
    reductions = {"u32": REDUCTIONS, "s32": ("min",), "u64": ("add", "max"), "s64": ("max",), "f16": ("add", "min")}
    for kind, operations in (reductions | {"bf16": ("add", "max"), "f32": ("add",), "f64": ("add",)}).items():
        for operation in operations:
            yield from tensor_copy(operation, kind, [1024 // width(kind) - 1, 20], [512 // width(kind), 12], 64)


FAMILIES = (mbarriers, bulk_copies)
WARPGROUP_FAMILIES = (tensor_copies,)
