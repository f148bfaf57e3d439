"""The forms in which threads work together, or take different ways. A block has two warps."""

import itertools

from ptx_forms.form import forms, vector, width

# p says whether this lane is in the mask, and t becomes the mask of its own side.
SPLIT = "mov.u32 t, %lanemask_eq; and.b32 t, t, MASK; setp.ne.b32 p, t, 0; not.b32 t, MASK; selp.b32 t, MASK, t, p;"


def with_masks(text, results, operands):
    """For the whole warp, for some of its lanes, and for two groups of lanes at once."""
    split = SPLIT.replace("MASK", f"${len(f'{results} {operands}'.split())}")
    clear = " ".join(f"mov.{kind} ${index}, 0;" for index, kind in enumerate(results.split()))
    yield from forms(f"{text}, -1;", f"{results} <- {operands}")
    yield from forms(f"{split} {clear} <@p |>{text}, t;", f"{results} <- {operands} mask")


def shuffles():
    mode = "shfl.sync.<up|down|bfly|idx>.b32"
    yield from forms(f"{mode} $0|$1, $2, $3, $4, -1;", "b32 pred <- b32 b32 b32")
    yield from forms(f"{mode} $0, $1, <$2|0|1|5|31|33>, <0|31|13|0x1800|0x181f|0x0a15>, -1;", "b32 <- b32 u32")
    # What comes from a lane outside the mask is undefined, so these ask only for lanes inside it.
    halves = SPLIT.replace("MASK", "0xffff") + " and.b32 u, $3, 15;"
    for name, clamp in (("up", 0x1000), ("down", 0x101F), ("bfly", 0x101F), ("idx", 0x101F)):
        yield from forms(f"{halves} shfl.sync.{name}.b32 $0|$1, $2, u, {clamp}, t;", "b32 pred <- b32 u32")
    highest = SPLIT.replace("MASK", "$2") + " bfind.u32 u, t; mov.b32 $0, 0;"
    yield from forms(f"{highest} <@p |>shfl.sync.idx.b32 $0, $1, u, 31, t;", "b32 <- b32 mask")


def warps():
    yield from with_masks("vote.sync.<all|any|uni>.pred $0, <|!>$1", "pred", "pred")
    yield from with_masks("vote.sync.ballot.b32 $0, <|!>$1", "b32", "pred")
    # Random lanes would hardly ever agree.
    rarely = "and.b32 t, $1, $2; setp.eq.b32 p, t, 0; vote.sync.<all|any|uni>.pred $0, <|!>p, -1;"
    yield from forms(rarely, "pred <- mask b32")
    for kind in ("b32", "b64"):
        yield from with_masks(f"match.any.sync.{kind} $0, $1", "b32", kind)
        yield from with_masks(f"match.all.sync.{kind} $0|$1, $2", "b32 pred", kind)
    yield from with_masks("match.all.sync.b32 $0|$1, $2", "b32 pred", "mask")
    for kind in ("b32", "u32", "s32"):
        yield from with_masks(f"redux.sync.<add|min|max|and|or|xor>.{kind} $0, $1", kind, kind)
    yield from forms("elect.sync $0|$1, -1;", "b32 pred <-")
    yield from forms(f"{SPLIT.replace('MASK', '$2')} elect.sync $0|$1, t;", "b32 pred <- mask")
    yield from forms("bar.warp.sync -1; activemask.b32 $0;", "b32 <-")


def barriers():
    for barrier, aligned in (("bar", ""), ("bar.cta", ""), ("barrier", "<|.aligned>"), ("barrier.cta", "<|.aligned>")):
        yield from forms(f"{barrier}.red.popc{aligned}.u32 $0, 1, <|64, ><|!>$1;", "u32 <- pred")
        rarely = "and.b32 t, $1, $2; setp.lt.s32 p, t, 0;"
        yield from forms(f"{rarely} {barrier}.red.<and|or>{aligned}.pred $0, 1, <|64, ><|!>p;", "pred <- mask b32")
        # A barrier for each warp.
        yield from forms(
            f"shr.u32 t, %thread, 5; add.u32 t, t, 2; {barrier}.red.popc{aligned}.u32 $0, t, 32, $1;", "u32 <- pred"
        )
        yield from exchange(f"{barrier}.sync{aligned} 4<|, 64>;", 37)
        arrive = f"@p {barrier}.arrive{aligned} 5, 64; @!p {barrier}.sync{aligned} 5, 64;"
        yield from exchange(f"setp.lt.u32 p, %thread, 32; {arrive}", 32, "mov.b32 $0, 0; @!p ")
    yield from exchange("bar.warp.sync -1;", 5)


def exchange(wait, distance, guard=""):
    return forms(
        f"bar.sync 0; st.shared.b32 [%shared], $1; {wait} xor.b32 t, %thread, {distance}; mov.u32 u, shared_cells; "
        f"mad.lo.u32 t, t, 32, u; {guard}ld.shared.b32 $0, [t]; bar.sync 0;",
        "b32 <- b32",
    )


def matrices():
    for count in (1, 2, 4):
        for space, cell in ((".shared", "%shared"), (".shared::cta", "%shared"), ("", "%generic_shared")):
            yield from forms(
                f"st.shared.v2.b64 [%shared], {vector(count, 2)}; bar.warp.sync -1; "
                f"ldmatrix.sync.aligned.m8n8.x{count}<|.trans>{space}.b16 {vector(0, count)}, [{cell}]; bar.warp.sync -1;",
                "b32 " * count + "<- b64 b64",
            )
        yield from forms(
            f"st.shared.v2.b64 [%shared], {{0, 0}}; bar.warp.sync -1; stmatrix.sync.aligned.m8n8.x{count}<|.trans>.shared<|::cta>.b16 "
            f"[%shared], {vector(2, count)}; bar.warp.sync -1; ld.shared.v2.b64 {{$0, $1}}, [%shared];",
            "b64 b64 <-" + " b32" * count,
        )
    yield from forms("movmatrix.sync.aligned.m8n8.trans.b16", "b32 <- b32")
    factors = [(kind, kind) for kind in ("f16", "bf16", "tf32", "f64")] + list(
        itertools.product(("s8", "u8"), repeat=2)
    )
    for (a, b), total, rows, depth in itertools.product(factors, ("f16", "f32", "f64", "s32"), (8, 16), (4, 8, 16, 32)):
        parts = [
            fragment(total, rows * 8),
            fragment(a, rows * depth),
            fragment(b, depth * 8),
            fragment(total, rows * 8),
        ]
        # The deepest shapes of tf32 and f16 are for sparse matrices, which ptxas notices only when it generates code.
        if all(parts) and width(a) * depth <= 256:
            starts = itertools.accumulate(map(len, parts), initial=0)
            lists = ", ".join(vector(start, len(part)) for start, part in zip(starts, parts, strict=False))
            yield from forms(
                f"mma.sync.aligned.m{rows}n8k{depth}.row.col<|.satfinite>.{total}.{a}.{b}.{total} {lists};",
                " ".join([*parts[0], "<-", *parts[1], *parts[2], *parts[3]]),
            )


def fragment(kind, elements):
    """A lane's registers of a matrix."""
    register = {8: "b32", 16: f"{kind}x2"}.get(width(kind), kind)
    return [register] * (elements * width(kind) // 32 // width(register))


def special_registers():
    yield from forms("mov.u32 $0, %<tid|ntid|ctaid|nctaid>.<x|y|z>;", "u32 <-")
    yield from forms(
        "mov.u32 $0, %<laneid|lanemask_eq|lanemask_lt|lanemask_le|lanemask_ge|lanemask_gt|dynamic_smem_size>;", "u32 <-"
    )
    # Of the rest, the ISA promises only these relations.
    for name in ("warpid", "smid"):
        yield from forms(f"mov.u32 t, %{name}; mov.u32 u, %n{name}; setp.lt.u32 $0, t, u;", "pred <-")
    yield from forms("mov.u32 t, %clock; mov.u32 u, %clock; sub.u32 t, u, t; setp.ge.s32 $0, t, 0;", "pred <-")
    for name in ("clock64", "globaltimer"):
        yield from forms(f"mov.u64 low, %{name}; mov.u64 high, %{name}; setp.le.u64 $0, low, high;", "pred <-")


def control():
    yield from forms(
        "mov.b32 $0, $1; @<|!>$3 bra over; mov.b32 $0, $2; over: bra.uni end; mov.b32 $0, 0; end: not.b32 $0, $0;",
        "b32 <- b32 b32 pred",
    )
    yield from forms(
        "mov.b32 $0, 0; again: add.u32 $0, $0, $1; shr.u32 $1, $1, 3; setp.ne.u32 p, $1, 0; @p bra again;", "u32 <- u32"
    )
    cases = "one: add.u32 $0, $0, 1; two: add.u32 $0, $0, 2; three: add.u32 $0, $0, 4;"
    for index, uniform in (("u32", ""), ("mask", ".uni")):
        text = f"mov.b32 $0, 0; rem.u32 t, $1, 3; ways: .branchtargets two, one, three; brx.idx{uniform} t, ways;"
        yield from forms(f"{text} {cases}", f"u32 <- {index}")
    yield from forms("call<|.uni> ($0), <difference|larger>, ($1, $2);", "b32 <- b32 b32")
    yield from forms(
        "mov.u64 low, difference; mov.u64 high, larger; selp.b64 address, low, high, $3; "
        "shape: <.callprototype (.reg .b32 _) _ (.reg .b32 _, .reg .b32 _)|.calltargets difference, larger>; "
        "call ($0), address, ($1, $2), shape;",
        "b32 <- b32 b32 pred",
    )
    yield from forms(
        ".param .align 8 .b8 given[16]; .param .align 8 .b8 taken[16]; st.param.b64 [given], $2; "
        "st.param.v2.b32 [given+8], {$3, $4}; call (taken), swapped, (given); ld.param.b64 $0, [taken]; ld.param.s16 $1, [taken+10];",
        "b64 b32 <- b64 b32 b32",
    )
    # A trap that is taken leaves no results to compare. No operand is this number.
    yield from forms("setp.eq.b64 p, $1, 0x5a17c0de5a17c0de; @p <trap|brkpt>; mov.b64 $0, $1;", "b64 <- b64")


def exits():
    """Alone in its family, and so in its kernel: a thread that has left computes nothing more."""
    yield from forms("@$2 exit; vote.sync.ballot.b32 $0, $1, -1;", "b32 <- pred pred")


FAMILIES = (shuffles, warps, barriers, matrices, special_registers, control, exits)
