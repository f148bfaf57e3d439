"""Runs a batch of forms in two kernels: one that goes to the device as it came, and one that is lifted and inlined."""

import functools
import re
import subprocess

import numpy as np

from ptx_forms.form import width
from ptx_forms.operands import operand_columns

BASELINE = "sm_80"
WARPGROUP = "sm_90a"
"""Its forms run in blocks of four warps, and all others in blocks of two."""
KERNELS = ("untouched", "lifted")
HEADER = ".version 8.3\n.target {}\n.address_size 64\n"
TABLE = ", ".join(map(str, np.random.RandomState(0).randint(0, 256, 512)))

# What a form may use besides its own registers. Each thread has 32 bytes in every writable state space.
DECLARATIONS = f"""
.global .align 16 .b8 global_table[512] = {{{TABLE}}};
.const .align 16 .b8 const_table[512] = {{{TABLE}}};
.shared .align 128 .b8 shared_cells[4096];
.shared .align 1024 .b8 tiles[32768];
.global .align 128 .b8 tensor_maps[32768];
.func (.reg .b32 r) difference(.reg .b32 a, .reg .b32 b) {{ sub.u32 r, a, b; ret; }}
.func (.reg .b32 r) larger(.reg .b32 a, .reg .b32 b) {{
  .reg .pred p; mov.b32 r, a; setp.gt.s32 p, a, b; @p ret; mov.b32 r, b; ret.uni;
}}
.func (.param .align 8 .b8 r[16]) swapped(.param .align 8 .b8 a[16]) {{
  .reg .b64 x, y; ld.param::func.b64 x, [a]; ld.param.b64 y, [a+8]; st.param::func.b64 [r], y; st.param.b64 [r+8], x;
}}
"""
PROLOGUE = """
.local .align 16 .b8 local_cell[32];
.reg .pred p, q; .reg .b32 %thread, %block, t, u; .reg .b64 address, policy, low, high;
.reg .b64 %global, %shared, %local, %generic_shared, %generic_local;
mov.u32 %thread, %tid.z; mov.u32 t, %ntid.y; mov.u32 u, %tid.y; mad.lo.u32 %thread, %thread, t, u;
mov.u32 t, %ntid.x; mov.u32 u, %tid.x; mad.lo.u32 %thread, %thread, t, u;
mov.u32 t, %ctaid.z; mov.u32 u, %ctaid.x; mad.lo.u32 %block, t, 2, u;
cvta.to.global.u64 %global, %generic_global;
mov.u64 %shared, shared_cells; mad.wide.u32 %shared, %thread, 32, %shared; cvta.shared.u64 %generic_shared, %shared;
mov.u64 %local, local_cell; cvta.local.u64 %generic_local, %local;
"""
ENTRY = """
.visible .entry NAME(.param .u64 x, .param .u64 y, .param .u64 cells) {
  .reg .b64 %in, %out, %generic_global; .reg .b32 %row, %part, %height, %depth;
  mov.u32 %row, %ctaid.z; mov.u32 %height, %nctaid.y; mov.u32 %depth, %ntid.z;
  mov.u32 %part, %ctaid.y; mad.lo.u32 %row, %row, %height, %part; mov.u32 %part, %ctaid.x; mad.lo.u32 %row, %row, 2, %part;
  mov.u32 %part, %tid.z; mad.lo.u32 %row, %row, %depth, %part; mov.u32 %part, %tid.y; mad.lo.u32 %row, %row, 4, %part;
  mov.u32 %part, %tid.x; mad.lo.u32 %row, %row, 8, %part;
  ld.param::entry.u64 %in, [x]; mad.wide.u32 %in, %row, 8, %in;
  cvta.param.u64 %out, y; ld.u64 %out, [%out]; mad.wide.u32 %out, %row, 8, %out;
  cvta.param::entry.u64 %generic_global, cells; ld.u64 %generic_global, [%generic_global];
  mad.wide.u32 %generic_global, %row, 32, %generic_global;
  BODY
}
"""
FUNCTION = ".func compute(.reg .b64 %in, .reg .b64 %out, .reg .b64 %generic_global)"
CONTRACT = """
kernel {name}(x: read u64[{inputs}, {rows}], y: write u64[{outputs}, {rows}], cells: write u64[{rows}, 4] align 32)
  block 8, 4, {warps}
  grid 2, 4 / {warps}, {rows} / 256
  shared 48
""" + "".join(f'  trust {subject} "only the results matter"\n' for subject in ("bounds", "races", "barriers", "access"))


def spell(form, loads=(), stores=()):
    """One line of PTX. `loads` and `stores` are where the operands and the results lie."""
    words = ["{"]
    kinds = form.results + form.operands
    for index, kind in enumerate(kinds):
        words.append(f".reg .{'pred' if kind == 'pred' else f'b{width(kind)}'} %v{index};")
    for index, (kind, offset) in enumerate(zip(form.operands, loads, strict=False), len(form.results)):
        is_predicate = kind == "pred"
        words.append(
            f"ld.b32 t, [%in+{offset}]; setp.ne.b32 %v{index}, t, 0;"
            if is_predicate
            else f"ld.b{width(kind)} %v{index}, [%in+{offset}];"
        )
    words.append(re.sub(r"\$(\d+)", r"%v\1", form.text))
    for index, (kind, offset) in enumerate(zip(form.results, stores, strict=False)):
        is_predicate = kind == "pred"
        words.append(
            f"selp.b32 t, 1, 0, %v{index}; st.b32 [%out+{offset}], t;"
            if is_predicate
            else f"st.b{width(kind)} [%out+{offset}], %v{index};"
        )
    return " ".join([*words, "}"])


def accepted(bench, candidates, architecture):
    """Those that ptxas takes."""
    head, tail = (HEADER.format(architecture) + DECLARATIONS + ENTRY).split("BODY")
    head += PROLOGUE
    # The last line is refused too. That shows that ptxas read them all, and spares it generating code.
    lines = [*map(spell, candidates), "add.b32 t, t, t;"]
    bench.write("candidates.ptx", head + "\n".join(lines) + tail)
    command = ["ptxas", f"-arch={architecture}", "candidates.ptx"]
    errors = subprocess.run(command, cwd=bench.folder, capture_output=True, text=True).stderr
    refused = {int(line) - head.count("\n") - 1 for line in re.findall(r"line (\d+); error", errors)}
    assert max(refused, default=None) == len(candidates) and min(refused) >= 0, errors[-2000:]
    return [form for index, form in enumerate(candidates) if index not in refused]


class Batch:
    def __init__(self, bench, forms, architecture, rows, seed):
        """Links the kernels. `rows` is a multiple of 256."""
        self.bench, self.forms = bench, forms
        starts, columns, lines, outputs = {}, [np.zeros(rows, np.uint64)], [], 0
        offsets = lambda first, kinds: [8 * rows * (first + index) for index in range(len(kinds))]  # noqa: E731
        for form in forms:
            if form.operands not in starts:
                starts[form.operands] = len(columns)
                columns.extend(operand_columns(form.operands, rows, seed))
            lines.append(spell(form, offsets(starts[form.operands], form.operands), offsets(outputs, form.results)))
            outputs += len(form.results)
        self.x = np.array(columns)
        body = PROLOGUE + "\n".join(lines)
        entry = lambda name, body: ENTRY.replace("NAME", name).replace("BODY", body)  # noqa: E731
        sizes = {
            "inputs": len(columns),
            "outputs": outputs,
            "rows": rows,
            "warps": 4 if architecture == WARPGROUP else 2,
        }
        write = functools.partial(bench.write, header=HEADER.format(architecture))
        bench.link(
            write("untouched.ptx", DECLARATIONS + entry("untouched", body)),
            write(
                "caller.ptx", f".extern {FUNCTION};" + entry("lifted", "call compute, (%in, %out, %generic_global);")
            ),
            write("callee.ptx", f"{DECLARATIONS}.visible {FUNCTION} {{ {body}\n}}"),
            bench.contract("".join(CONTRACT.format(name=name, **sizes) for name in KERNELS)),
            "" if architecture == BASELINE else f"--arch {architecture}",
        )

    def run(self, kernel, device):
        """For each form, a column of each result."""
        self.bench.ferrule(f"{self.bench.command(kernel, {'x': self.x}, device)} --save y=y.npy")
        ends = np.cumsum([len(form.results) for form in self.forms])
        return dict(zip(self.forms, np.split(np.load(self.bench.folder / "y.npy"), ends[:-1]), strict=True))
