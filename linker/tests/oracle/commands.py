"""Links and runs generated kernels. A status that the manual does not give for the case, such as a crash, is a failure."""

import re
import subprocess

import numpy as np


def run_ferrule(bench, arguments):
    """Its errors. A status of 1 must come with some, and a status of 0 without."""
    command = ["ferrule", *arguments.split()]
    try:
        done = subprocess.run(command, cwd=bench.folder, capture_output=True, text=True, timeout=600)
    except subprocess.TimeoutExpired as timeout:
        raise AssertionError(str(timeout)) from None
    has_errors = re.search("^error: ", done.stderr, re.MULTILINE) is not None
    assert done.returncode == int(has_errors), f"ferrule {arguments}: status {done.returncode}\n{done.stderr}"
    return done.stderr if has_errors else ""


def link_what_links(bench, names, write, architecture="sm_80"):
    """Links the kernels that are not refused, and returns the refusals by name. `write` makes the inputs for some."""
    refused = {}
    while errors := run_ferrule(
        bench,
        f"link {' '.join(write([name for name in names if name not in refused]))} --arch {architecture} -o app.fer",
    ):
        found = re.findall(r"^error: .*?'(k\d+)'(.*\n(?:  .*\n)*)", errors, re.MULTILINE)
        assert len(found) == len(re.findall("^error: ", errors, re.MULTILINE)), errors
        refused |= dict(found)
    return refused


def proved_kernels(bench):
    return {
        name: body
        for name, body in bench.bodies().items()
        if re.fullmatch(r"k\d+", name)
        and all(body["verdicts"][subject]["verdict"] == "proved" for subject in ("bounds", "races", "barriers"))
    }


def run_checked(bench, name, arguments):
    """Its errors, and else what it left in `y`."""
    saves = "--save y=result.npy" if "y" in arguments else ""
    errors = run_ferrule(bench, f"{bench.command(name, arguments, 'cpu')} --checked {saves}")
    return errors, np.load(bench.folder / "result.npy") if saves and not errors else None
