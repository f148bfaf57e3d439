"""Draws the main ratios of docs/benchmarks.md: python benchmarks/chart.py > docs/benchmarks.svg"""

import re
from html import escape
from pathlib import Path

PAGE = Path(__file__).resolve().parents[1] / "docs/benchmarks.md"

# A bar's label, its peer, and the start of its row. The figure is the row's last.
BARS = [
    ("a filter, with its access proved", "nvcc", "with its access proved"),
    ("attention, on tiles", "cuDNN", "128 | "),
    ("GEMM 4096³, on tiles", "cuBLAS", "GEMM, 4096³"),
    ("the same, with a GELU from Numba", "cuBLAS, then PyTorch", "GEMM with a GELU"),
    ("a language model's token", "torch.compile", "Ferrule"),
    ("64 calls a thread into PTX", "one nvcc source", "CUDA C++ calling PTX"),
    ("Triton's matmul, from a module", "Triton", "matmul, 4096³"),
    ("a launch from C++", "cuLaunchKernel", "C++, on a `Stream`"),
    ("a launch from PyTorch", "cuLaunchKernel", "Python, PyTorch tensors"),
]
LEFT, UNIT, TOP, STEP = 400, 260, 44, 24


def ratio_in(page: str, start: str) -> float:
    row = next(line for line in page.splitlines() if line.startswith(f"| {start}"))
    return float(re.findall(r"\d+\.\d+", row)[-1])


def text(x: float, y: float, words: str, style: str = "") -> str:
    return f'<text x="{x:.0f}" y="{y:.0f}" {style}>{escape(words)}</text>'


def draw(page: str) -> str:
    bottom = TOP + STEP * len(BARS)
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 820 {bottom + 26}" width="820"'
        ' font-family="sans-serif" font-size="13">',
        '<rect width="100%" height="100%" fill="white"/>',
        text(10, 22, "Ferrule's time over its peer's, on an H100. Shorter is faster.", 'font-weight="bold"'),
    ]
    for index, (label, peer, start) in enumerate(BARS):
        ratio, y = ratio_in(page, start), TOP + STEP * index
        parts += [
            text(10, y + 13, label),
            text(LEFT - 8, y + 13, peer, 'text-anchor="end" fill="#666"'),
            f'<rect x="{LEFT}" y="{y}" width="{ratio * UNIT:.0f}" height="17" fill="#3b6ea5"/>',
            text(LEFT + 6, y + 13, f"{ratio:.2f}", 'fill="white"'),
        ]
    parts += [
        f'<path d="M{LEFT + UNIT} {TOP - 6}V{bottom}" stroke="black" stroke-dasharray="3"/>',
        text(LEFT + UNIT, bottom + 16, "the peer", 'text-anchor="middle" fill="#666"'),
    ]
    return "\n".join([*parts, "</svg>"])


if __name__ == "__main__":
    print(draw(PAGE.read_text()))
