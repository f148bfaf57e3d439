"""Index programs as PTX, with predicates, tables of branches, unwritten registers and constant expressions."""

from workbench import PTX_HEADER

from .index_programs import WORD, Choose, Compute, CountIf, WriteIf, check_spelling, signed

OPCODES = {
    "add": "add.u32",
    "sub": "sub.u32",
    "mul": "mul.lo.u32",
    "and": "and.b32",
    "or": "or.b32",
    "xor": "xor.b32",
    "umin": "min.u32",
    "smax": "max.s32",
    "shl": "shl.b32",
    "lshr": "shr.u32",
    "ashr": "shr.s32",
    "udiv": "div.u32",
    "urem": "rem.u32",
    "sdiv": "div.s32",
    "srem": "rem.s32",
}
TESTS = {"ult": "lt.u32", "ule": "le.u32", "ne": "ne.u32", "slt": "lt.s32", "sge": "ge.s32"}


def spell_constant(value, random):
    forms = [
        str(value),
        hex(value),
        f"{signed(value)}",
        f"(~{WORD - 1 - value})",
        f"({value} + (~0 >> 60) - 15)",
        f"({value} + (-1 >> 62U) + 1)",
        f"({value} - (((1U < 2) - 2) >> 62) - 1)",
    ]
    return random.choice(forms)


def spell(name, steps, random):
    def operand(value):
        if isinstance(value, int):
            return spell_constant(value, random)
        return f"%v0{value[1:]}" if value.startswith("v") and random.random() < 0.1 else f"%{value}"

    def test(each, joins=False):
        comparison = TESTS[each.comparison].replace(".", ".and." if joins else ".")
        return f"setp.{comparison} %p, {operand(each.left)}, {operand(each.right)}{', %p' if joins else ''};"

    lines = []
    for number, step in enumerate(steps):
        match step:
            case Compute(result, operation, left, right):
                lines.append(f"{OPCODES[operation]} {operand(result)}, {operand(left)}, {operand(right)};")
            case WriteIf(result, condition, value):
                lines += [test(condition), f"@%p mov.u32 {operand(result)}, {operand(value)};"]
            case Choose(result, index, values):
                labels = [f"case{number}_{place}" for place in range(len(values))]
                lines += [f"table{number}: .branchtargets {', '.join(labels)};", f"brx.idx %{index}, table{number};"]
                for label, value in zip(labels, values, strict=True):
                    lines.append(f"{label}: mov.u32 %{result}, {operand(value)}; bra.uni end{number};")
                lines.append(f"end{number}:")
            case CountIf(tests, index):
                lines += [test(each, place > 0) for place, each in enumerate(tests)] or ["setp.eq.u32 %p, 0, 0;"]
                lines.append(f"mad.wide.{random.choice('us')}32 %at, {operand(index)}, 4, %y;")
                count = "red.global.add.u32 [%at], 1;"
                skip = f"@!%p bra{random.choice(['', '', '.uni'])} end{number}; {count} end{number}:"
                lines.append(random.choice([f"@%p {count}", skip]))
    body = "\n  ".join(lines)
    return f"""
.visible .entry {name}(.param .u64 x, .param .u64 y, .param .u32 a, .param .u32 b) {{
  .reg .b64 %x, %y, %at; .reg .b32 %t, %a, %b, %d, %v<64>; .reg .pred %p;
  ld.param.u64 %x, [x]; ld.param.u64 %y, [y]; ld.param.u32 %a, [a]; ld.param.u32 %b, [b];
  mov.u32 %t, %tid.x; mad.wide.u32 %at, %t, 4, %x; ld.global{random.choice(["", ".nc"])}.u32 %d, [%at];
  {body}
  ret;
}}
"""


def check(bench, seed):
    return check_spelling(bench, seed, ".ptx", PTX_HEADER, spell)
