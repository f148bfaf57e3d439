"""The device functions that nvcc declares in every file, found in its own headers."""

import re
import subprocess
from collections import defaultdict
from dataclasses import dataclass

ATTRIBUTE = r"__attribute__ ?\(\((?:[^()]|\((?:[^()]|\([^()]*\))*\))*\)\)"
HEADERS = re.compile(r".*/(sm_\w+|device_atomic_functions|math_functions|device_(double_)?functions)\.h")
# Gone from PTX, macros to Clang, or nvcc's own helpers.
NOT_FOR_USERS = re.compile(
    r"(__)?(all|any|ballot)|__shfl(_up|_down|_xor)?|__prof_trigger|\w+_impl|__u128\w+|__cuda\w+|__cmath_power|__pow_helper|__signbit|_U"
)


@dataclass(frozen=True)
class Function:
    name: str
    result: str
    parameters: tuple[str, ...]


def without_name(parameter):
    named = re.fullmatch(r"(.*[\s*&])(\w+)", parameter)
    is_type = not named or named[2] in ("int", "long", "short", "char", "float", "double") or named[1] == "const "
    return parameter if is_type else named[1].strip()


def declared_functions(architecture):
    command = ["nvcc", "-E", f"-arch={architecture}", "-x", "cu", "/dev/null"]
    texts = defaultdict(str)
    for part in re.split(r'^# \d+ "', subprocess.check_output(command, text=True), flags=re.MULTILINE)[1:]:
        texts[part.partition('"')[0]] += re.sub(r"^#.*", "", part.partition("\n")[2], flags=re.MULTILINE)
    found = {}
    for header, text in texts.items():
        for declaration in re.split(r"[;{}]", text) if HEADERS.fullmatch(header) else ():
            bare = " ".join(
                re.sub(ATTRIBUTE + r'|\b(extern|static|__inline__|inline|constexpr)\b|"C"', "", declaration).split()
            )
            parts = re.fullmatch(r"(.*?) ?(\w+) ?\((.*?)\)( noexcept.*| throw.*)?", bare)
            if "((device))" not in declaration or not parts or re.search("template|long double", bare):
                continue
            parameters = [without_name(each.partition("=")[0].strip()) for each in parts[3].split(",")]
            function = Function(parts[2], parts[1], tuple(each for each in parameters if each not in ("", "void")))
            if not NOT_FOR_USERS.fullmatch(function.name):
                found.setdefault((function.name, function.parameters), function)
    return list(found.values())


def calling_kernel(function, name):
    """A kernel that passes its own parameters on, and stores the result."""
    parameters = "".join(f", {spelling} a{index}" for index, spelling in enumerate(function.parameters))
    call = f"{function.name}({', '.join(f'a{index}' for index in range(len(function.parameters)))})"
    if function.result == "void":
        return f'extern "C" __global__ void {name}(int*{parameters}) {{ {call}; }}\n'
    return f'extern "C" __global__ void {name}({function.result}* y{parameters}) {{ *y = {call}; }}\n'
