"""Decides from its source whether a file of the user's depends only on what observations.py records.

Python has no hook for reading the clock, for `os.path.exists`, or for what a C extension does. So the file may use
only the parts of libraries that are listed here. `import math` and `os.environ["BLOCK"]` pass, while `import time` and
`os.cpu_count()` do not. A file that fails is simply run at every link.
"""

import ast
from collections.abc import Callable, Iterator
from fnmatch import fnmatchcase

WHOLE_LIBRARIES = """
    __future__ abc builtins cmath collections contextlib copy dataclasses decimal enum ferrule fractions functools
    itertools json math numba numbers numpy operator re string struct textwrap triton types typing warnings
    """.split()  # noqa: SIM905

PARTS_OF_LIBRARIES = """
    os.environ* os.getenv os.sep os.path.abspath os.path.basename os.path.dirname os.path.join
    sys.path* sys.platform sys.stderr* sys.stdout* sys.version_info*
    torch.Tensor torch.autograd* torch.bfloat16 torch.bool torch.cuda* torch.device torch.dtype torch.empty* torch.finfo
    torch.float* torch.iinfo torch.int* torch.nn torch.nn.Module torch.no_grad torch.ones* torch.uint* torch.zeros*
    """.split()  # noqa: SIM905

EXCEPTIONS = """
    builtins.__import__ builtins.eval builtins.exec numba.config* numba.get_num_threads numpy.ctypeslib*
    numpy.datetime64 numpy.genfromtxt numpy.lib* numpy.loadtxt numpy.random* *.os *.os.* *.sys *.sys.*
    """.split()  # noqa: SIM905

KNOWN_LIBRARIES = {*WHOLE_LIBRARIES, *(part.partition(".")[0] for part in PARTS_OF_LIBRARIES)}


def nodes_that_may_run(tree: ast.AST) -> Iterator[ast.AST]:
    """All but the body of `if __name__ == "__main__"`, since the linker imports the file."""
    for node in (pending := [tree]):
        yield node
        is_main = isinstance(node, ast.If) and ast.unparse(node.test) == "__name__ == '__main__'"
        pending += getattr(node, "orelse", []) if is_main else ast.iter_child_nodes(node)


def dotted_names(nodes: list[ast.AST]) -> Iterator[list[str]]:
    """For `os.path.join(a.b)`: ["os", "path", "join"] and ["a", "b"]."""
    inner = {node.value for node in nodes if isinstance(node, ast.Attribute)}
    for node in nodes:
        if node in inner:
            continue
        attributes: list[str] = []
        while isinstance(node, ast.Attribute):
            attributes.insert(0, node.attr)
            node = node.value
        if isinstance(node, ast.Name):
            yield [node.id, *attributes]


def is_pure(source: bytes, is_library: Callable[[str], bool]) -> bool:
    """`is_library` tells whether a top-level module has been imported, and is not the user's."""
    nodes = list(nodes_that_may_run(ast.parse(source)))
    # A name may be imported more than once. `os` and `sys` may also come through another file's `import *`.
    meanings = {"os": {"os"}, "sys": {"sys"}} | {name: {f"builtins.{name}"} for name in ("__import__", "eval", "exec")}
    imported, used = set(), set()
    for node in nodes:
        if isinstance(node, ast.Import):
            for alias in node.names:
                root = alias.name.partition(".")[0]
                imported.add(root)
                meanings.setdefault(alias.asname or root, set()).add(alias.name if alias.asname else root)
        elif isinstance(node, ast.ImportFrom):
            for alias in node.names:
                # Another file may import the name from this one, so the import itself counts as a use.
                used.add(name := f"{'.' * node.level}{node.module or ''}.{alias.name}")
                meanings.setdefault(alias.asname or alias.name, set()).add(name)
    for first, *rest in dotted_names(nodes):
        used |= {".".join([meaning, *rest]) for meaning in meanings.get(first, ())}

    def is_listed(name: str) -> bool:
        root = name.partition(".")[0]
        if any(fnmatchcase(name, pattern) for pattern in EXCEPTIONS):
            return False
        return root in WHOLE_LIBRARIES or not is_library(root) or any(fnmatchcase(name, p) for p in PARTS_OF_LIBRARIES)

    return all(map(is_listed, used)) and not any(map(is_library, imported - KNOWN_LIBRARIES))
