"""Index programs as LLVM IR, strewn with promises that the data breaks. None of them may change what a program does."""

from .index_programs import SLOTS, Choose, Compute, CountIf, WriteIf, check_spelling, signed

HEADER = f"""target triple = "nvptx64-nvidia-cuda"
!0 = !{{i32 0, i32 {SLOTS}}}
!1 = !{{}}
"""
RANGE = f"range(i32 0, {SLOTS})"
FLAGS = {
    **dict.fromkeys(["add", "sub", "mul", "shl"], ("nuw", "nsw", "nuw nsw")),
    **dict.fromkeys(["udiv", "sdiv", "lshr", "ashr"], ("exact",)),
    "or": ("disjoint",),
}
# For a function that returns its second argument, and for one that counts.
ON_PASSING = ["speculatable", "noinline", "noreturn", "alwaysinline"]
ON_COUNTING = ["memory(none) nounwind willreturn", "memory(read) nounwind willreturn", "noreturn", "noinline"]


class Writer:
    def __init__(self, name, random):
        self.name, self.random, self.lines, self.count = name, random, [], 0

    def maybe(self, *promises):
        return self.random.choice(promises) if promises and self.random.random() < 0.5 else ""

    def fresh(self):
        self.count += 1
        return f"n{self.count}"

    def value(self, text):
        name = self.fresh()
        self.lines.append(f"%{name} = {text}")
        return f"%{name}"

    def operand(self, value):
        if isinstance(value, int):
            return str(signed(value))
        if self.random.random() < 0.8:
            return f"%{value}"
        return self.value(f"call {self.maybe(RANGE)} i32 @pass(i32 0, i32 {self.maybe(RANGE)} %{value})")

    def test(self, test):
        left, right = self.operand(test.left), self.operand(test.right)
        if test.comparison == "ult" and self.random.random() < 0.5:
            # In this form the checks' own simplifier leaves it for the prover to rely on.
            wide = self.value(f"zext {self.maybe('nneg')} i32 {left} to i64")
            return self.value(f"icmp ule i64 {self.value(f'add i64 {wide}, 1')}, {test.right}")
        return self.value(f"icmp {self.maybe('samesign')} {test.comparison} i32 {left}, {right}")

    def run_if(self, tests, write_body):
        end = self.fresh()
        for test in tests:
            condition, inside = self.test(test), self.fresh()
            self.lines += [f"br i1 {condition}, label %{inside}, label %{end}", f"{inside}:"]
        write_body()
        self.lines += [f"br label %{end}", f"{end}:"]

    def count_at(self, index):
        at = self.value(f"getelementptr {self.maybe('inbounds', 'nuw')} i32, ptr %y, i32 {self.operand(index)}")
        self.lines.append(f"call void @count(ptr {self.maybe('readnone', 'readonly', 'align 16', 'noalias')} {at})")

    def write(self, step):
        match step:
            case Compute(name, "umin" | "smax" as operation, left, right):
                operands = f"i32 {self.operand(left)}, i32 {self.operand(right)}"
                self.lines.append(f"%{name} = call {self.maybe(RANGE)} i32 @llvm.{operation}.i32({operands})")
            case Compute(name, operation, left, right):
                operands = f"{self.operand(left)}, {self.operand(right)}"
                self.lines.append(f"%{name} = {operation} {self.maybe(*FLAGS.get(operation, ()))} i32 {operands}")
            case WriteIf(name, test, value):
                self.lines.insert(0, f"%{name}.slot = alloca i32")
                self.run_if([test], lambda: self.lines.append(f"store i32 %{value}, ptr %{name}.slot"))
                self.lines.append(f"%{name} = load i32, ptr %{name}.slot{self.maybe(', !range !0', ', !noundef !1')}")
            case Choose(name, index, values):
                labels, other, end = [self.fresh() for _ in values], self.fresh(), self.fresh()
                rows = " ".join(f"i32 {place}, label %{label}" for place, label in enumerate(labels))
                self.lines += [f"switch i32 %{index}, label %{other} [{rows}]", f"{other}: unreachable"]
                self.lines += [f"{label}: br label %{end}" for label in labels]
                choices = ", ".join(f"[%{value}, %{label}]" for value, label in zip(values, labels, strict=True))
                self.lines.append(f"{end}: %{name} = phi i32 {choices}")
            case CountIf(tests, index):
                self.run_if(tests, lambda: self.count_at(index))

    def finish(self):
        body = "\n  ".join(self.lines)
        return f"""
define internal {self.maybe(RANGE)} i32 @pass(i32 {self.maybe("returned")} %other, i32 %value) {self.maybe(*ON_PASSING)} {{
  ret i32 %value
}}
define internal void @count(ptr {self.maybe("readonly", "dereferenceable(64)")} %at) {self.maybe(*ON_COUNTING)} {{
  atomicrmw add ptr %at, i32 1 monotonic
  ret void
}}
define ptx_kernel void @{self.name}(ptr %x, ptr {self.maybe("readnone", "align 64")} %y, i32 {self.maybe(RANGE)} %a, i32 %b) {{
  %t = call {self.maybe("range(i32 0, 1)")} i32 @llvm.nvvm.read.ptx.sreg.tid.x()
  %own = getelementptr i32, ptr %x, i32 %t
  %d = load i32, ptr %own{self.maybe(", !range !0", ", !invariant.load !1")}
  {body}
  ret void
}}
"""


def spell(name, steps, random):
    writer = Writer(name, random)
    for step in steps:
        writer.write(step)
    return writer.finish()


def check(bench, seed):
    return check_spelling(bench, seed, ".ll", HEADER, spell)
