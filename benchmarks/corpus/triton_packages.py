"""The Triton packages, and the launches that were recorded of them."""

import ast
import hashlib
import importlib.metadata
import json
import os
import sys
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from . import ROOT, CorpusError
from .archives import Archive
from .linker import PYTHON_ENVIRONMENT
from .programs import run

HERE = Path(__file__).parent

# Of an autotuner's configs, the first that it has without a GPU, or a typical one of those that it has on an H100.
Configs = Literal["first", "typical"]


@dataclass(frozen=True)
class Launch:
    module: str
    kernel: str
    contract: str  # empty if no contract can describe the launch
    error: str = ""  # and then the reason
    later: list[str] = field(default_factory=list)  # the contracts of the kernel's other launches


@dataclass(frozen=True)
class TritonPackage:
    name: str
    archive: Archive
    folder: str  # where imports start from, within the archive
    workload: str  # the module in recording/ that calls the package
    sample: int  # how many modules a default run links
    also_imported: tuple[Archive, ...] = ()  # by the workload alone

    @property
    def root(self) -> Path:
        return self.archive.unpacked() / self.folder

    def sources(self) -> dict[str, str]:
        """By module."""
        paths = {path.relative_to(self.root).with_suffix("").parts: path for path in self.root.rglob("*.py")}
        modules = {".".join(parts).removesuffix(".__init__"): path for parts, path in paths.items()}
        return {module: path.read_text() for module, path in modules.items() if "ascend" not in module}

    def count_kernels(self) -> int:
        return count_kernels(self.sources().values())

    def launches(self, configs: Configs = "first") -> dict[str, list[Launch]]:
        """By module. They are recorded again when the recorder or a pin has changed."""
        inputs = [path.read_bytes() for path in sorted(HERE.glob("recording/*.py"))]
        key = hashlib.sha256(
            repr([inputs, self.archive, self.also_imported, installed_versions()]).encode()
        ).hexdigest()
        path = ROOT / self.name / configs / f"launches-{key[:16]}.json"
        if not path.exists():
            self._record(configs, path)
        modules = defaultdict(list)
        for entry in json.loads(path.read_text()):
            modules[entry["module"]].append(Launch(**entry))
        return dict(modules)

    def files(self) -> list[str]:
        return sorted(self.launches())

    def _record(self, configs: Configs, path: Path) -> None:
        print(f"corpus: recording the launches of {self.name}", file=sys.stderr)
        path.parent.mkdir(parents=True, exist_ok=True)
        folders = [HERE.parent, self.root, *(archive.unpacked() for archive in self.also_imported)]
        environment = PYTHON_ENVIRONMENT | {"PYTHONPATH": os.pathsep.join(map(str, folders))}
        done = run(sys.executable, "-m", "corpus.recording", self.workload, configs, path, environment=environment)
        log = path.with_name("recording.log")
        log.write_text(done.stderr)
        if done.status != 0:
            raise CorpusError(f"could not record the launches of {self.name}; see {log}")
        # For whoever wants to repeat a link by hand.
        for module, launches in self.launches(configs).items():
            path.with_name(f"{module}.contract").write_text("\n".join(launch.contract for launch in launches))


def installed_versions() -> list[str]:
    return [importlib.metadata.version(name) for name in ("torch", "triton")]


def jit_functions(source: str) -> list[ast.FunctionDef]:
    return [
        node
        for node in ast.walk(ast.parse(source))
        if isinstance(node, ast.FunctionDef)
        and any(ast.unparse(d).startswith("triton.jit") for d in node.decorator_list)
    ]


def count_kernels(sources: Iterable[str]) -> int:
    """Counts the `@triton.jit` functions that no such function calls. The others are never launched."""
    functions = [function for source in sources for function in jit_functions(source)]
    used = {node.id for function in functions for node in ast.walk(function) if isinstance(node, ast.Name)}
    return sum(function.name not in used for function in functions)


def functions_with_dot(sources: dict[str, str]) -> set[str]:
    """As MODULE:NAME, the `@triton.jit` functions that call `tl.dot`, themselves or through others."""
    callees = {
        (module, function.name): {ast.unparse(node.func) for node in ast.walk(function) if isinstance(node, ast.Call)}
        for module, source in sources.items()
        for function in jit_functions(source)
    }
    found: set[tuple[str, str]] = set()
    while True:
        names = {"tl.dot", *(name for _, name in found)}
        callers = {function for function, called in callees.items() if called & names}
        if callers == found:
            return {f"{module}:{name}" for module, name in found}
        found = callers


TRITON_PACKAGES = [
    TritonPackage(
        "liger-kernel",
        Archive("liger-kernel", "0.8.7", "ba7ade2545fd3d0b99a34dfee05f0878653cf49b5c88b62cae3601035245c313"),
        "src",
        workload="liger_workload",
        sample=34,  # all of them
    ),
    TritonPackage(
        "fla-core",
        Archive("fla-core", "0.6.2", "49ee987dc85e08a92b5f483e42989f180b3418f6400bf4f5f5e87718f1bbf89a"),
        ".",
        workload="fla_workload",
        sample=20,
        # fla-core comes without tests. These are the layers that its authors build from it.
        also_imported=(
            Archive(
                "flash-linear-attention", "0.6.2", "71a101b62c02c74bb21e0f06188e2e37fd78f8741473e42ee14cd25bdf95e282"
            ),
        ),
    ),
]
