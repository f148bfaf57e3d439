"""Whatever ends a command, it says why, earlier outputs stay as they were, and nothing is left behind."""

import os
import re
import resource
import shutil
import signal
import subprocess
import time
from pathlib import Path

import numpy as np
import pytest

from workbench import Workbench

KERNEL = """
.visible .entry k(.param .u64 a, .param .u64 b) {
  .reg .b64 %a;
  ld.param.u64 %a, [a];
  st.global.u32 [%a], 7;
  ret;
}
"""
CONTRACT = "kernel k(a: write i32[1], b: write i32[4000])\n  block 1\n  grid 1\n"
LINK = "link k.ptx app.contract -o app.fer --header app.hpp --object app.o --depfile app.d"
RUN = "run k.fer k --device cpu --save a=a.npy --save b=b.npy"


class Scene(Workbench):
    """A folder with earlier outputs, which is also home to the temporary folders and the cache."""

    def __init__(self, folder):
        super().__init__(folder)
        (folder / "tmp").mkdir()
        self.environment = os.environ | {"TMPDIR": str(folder / "tmp"), "FERRULE_CACHE": str(folder / "cache")}
        self.ferrule(f"link {self.ptx('k.ptx', KERNEL)} {self.contract(CONTRACT)} -o k.fer")
        for name in ("app.fer", "app.hpp", "app.d", "a.npy"):
            self.write(name, "earlier")

    def files(self):
        """All but the cache's entries, which keep the work that a link finished before it failed."""
        of_cache = re.compile(r"cache(/entries(/lock|/[0-9a-f]{64})?)?")
        paths = (path for path in self.folder.rglob("*") if not of_cache.fullmatch(str(path.relative_to(self.folder))))
        return {path: path.is_file() and path.read_bytes() for path in paths}

    def start(self, arguments, max_file_size=resource.RLIM_INFINITY, ignored=()):
        def prepare():
            resource.setrlimit(resource.RLIMIT_FSIZE, (max_file_size, max_file_size))
            for number in (signal.SIGINT, signal.SIGHUP, signal.SIGXFSZ):
                signal.signal(number, signal.SIG_IGN if number in ignored else signal.SIG_DFL)

        self.before = self.files()
        self.process = subprocess.Popen(
            ["ferrule", *arguments.split()],
            cwd=self.folder,
            env=self.environment,
            stderr=subprocess.PIPE,
            text=True,
            start_new_session=True,
            preexec_fn=prepare,
        )
        return self

    def wait_for(self, pattern):
        while not any(self.folder.glob(pattern)):
            assert self.process.poll() is None, self.process.stderr.read()
            time.sleep(0.01)

    def ends_cleanly(self, status):
        """What the command said."""
        errors = self.process.communicate(timeout=300)[1]
        assert self.process.returncode == status, errors
        with pytest.raises(ProcessLookupError):
            os.killpg(self.process.pid, 0)
        (self.folder / "waiting").unlink(missing_ok=True)
        assert self.files() == self.before
        return errors

    def replace_ptxas(self, script):
        found = self.ferrule("doctor").stdout
        root = Path(next(line for line in found.splitlines() if line.startswith("toolkit")).partition(", in ")[2])
        (self.folder / "toolkit").mkdir()
        (self.folder / "toolkit/nvvm/libdevice").mkdir(parents=True)
        shutil.copy(root / "nvvm/libdevice/libdevice.10.bc", self.folder / "toolkit/nvvm/libdevice")
        questions = f'case "$1" in --version | --help) exec "{root}/bin/ptxas" "$1" ;; esac'
        self.write("toolkit/bin/ptxas", f"#!/bin/sh\n{questions}\n{script}")
        (self.folder / "toolkit/bin/ptxas").chmod(0o755)
        self.environment["CUDA_HOME"] = str(self.folder / "toolkit")


@pytest.fixture
def scene(tmp_path):
    return Scene(tmp_path)


@pytest.mark.parametrize(
    ("command", "old", "new", "cause"),
    [
        (LINK, "app.fer", "/dev/full", "No space left on device"),
        (LINK, "app.d", "/dev/full", "No space left on device"),
        (LINK, "app.fer", "missing/app.fer", "No such file or directory"),
        (LINK, "app.o", "tmp", "Is a directory"),
        # Only its renaming fails, when the others are in place already.
        pytest.param(LINK, "app.fer", "a" * 300, "File name too long", id="long name"),
        ("compile k.ptx -o unit.ptx --depfile app.d --header app.hpp", "app.hpp", "/dev/full", "No space left"),
        (RUN, "b.npy", "/dev/full", "No space left on device"),
    ],
)
def test_if_one_output_cannot_be_written_none_is(scene, command, old, new, cause):
    assert f"error: cannot write '{new}': {cause}" in scene.start(command.replace(old, new)).ends_cleanly(2)


@pytest.mark.parametrize(
    ("command", "room", "message"),
    [(LINK, 0, "/tmp/ferrule-"), (LINK, 1000, "cannot run '"), (RUN, 1000, "cannot write 'b.npy': File too large")],
)
def test_a_disk_that_fills_up_is_an_environment_error(scene, command, room, message):
    assert message in scene.start(command, room).ends_cleanly(2)


def test_a_cubin_that_a_full_disk_cuts_short_reaches_neither_the_module_nor_the_cache(scene):
    """With the signal ignored, ptxas's write fails as on a full disk, and ptxas may report success."""
    scene.contract(CONTRACT + "  for N in 1, 2\n")
    errors = scene.start(f"{LINK} --arch sm_80", 1000, ignored=[signal.SIGXFSZ]).ends_cleanly(2)
    assert "ptxas wrote only a part of its output; is the disk of the temporary folder full?" in errors
    assert not any(b"\x7fELF" in entry.read_bytes() for entry in scene.folder.glob("cache/entries/*"))


def test_a_cache_that_cannot_be_written_or_is_damaged_changes_nothing(scene):
    scene.contract(CONTRACT + "  for N in 1, 2\n")

    def link():
        scene.ferrule(LINK, env=scene.environment)
        return (scene.folder / "app.fer").read_bytes()

    module = link()
    entries = list(scene.folder.glob("cache/entries/*"))
    assert entries
    for entry in entries:
        os.truncate(entry, 100)
    assert link() == module
    for entry in entries:
        entry.unlink()
        entry.mkdir()
    assert link() == module
    assert sorted(scene.folder.glob("cache/entries/*")) == sorted(entries)


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("raise RuntimeError('no luck')", "bad.py:1: error: RuntimeError: no luck\n"),
        ("import sys\nsys.exit(3)", "bad.py:2: error: SystemExit: 3\n"),
        ("def f(): f()\nf()", "bad.py:1: error: RecursionError"),
        ("raise ValueError('\\udcff')", "bad.py:1: error: ValueError: "),
        ("import os\nos.abort()", "bad.py: error: Python stopped before it had compiled this file\n"),
    ],
)
def test_a_python_file_that_raises_is_refused(scene, source, message):
    assert scene.start(f"{LINK} {scene.write('bad.py', source)}").ends_cleanly(1).startswith(message)


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (Path.unlink, "which lacks bin/ptxas"),
        (lambda ptxas: ptxas.chmod(0o644), "cannot run '"),
        (lambda ptxas: None, "/bin/ptxas': Killed"),
    ],
    ids=["missing", "not executable", "killed"],
)
def test_a_ptxas_that_does_not_work_is_an_environment_error(scene, damage, message):
    scene.replace_ptxas("kill -KILL $$")
    damage(scene.folder / "toolkit/bin/ptxas")
    assert message in scene.start(LINK).ends_cleanly(2)


def wait_in_python(scene):
    scene.write("slow.py", "import subprocess\nsubprocess.run('touch waiting; sleep 1000', shell=True)")
    scene.start(f"{LINK} slow.py").wait_for("waiting")


def wait_in_ptxas(scene):
    scene.replace_ptxas("touch waiting; sleep 1000")
    scene.start(f"{LINK} --arch sm_80,sm_90a").wait_for("waiting")


def wait_in_an_output(scene, command=LINK, output="app.o"):
    os.mkfifo(scene.folder / output)
    scene.start(command).wait_for(".ferrule-*")


def wait_in_a_saved_array(scene):
    wait_in_an_output(scene, RUN, "b.npy")


@pytest.mark.parametrize("wait", [wait_in_python, wait_in_ptxas, wait_in_an_output, wait_in_a_saved_array])
@pytest.mark.parametrize(
    ("send", "number"), [(os.killpg, signal.SIGINT), (os.kill, signal.SIGTERM)], ids=["ctrl-c", "kill"]
)
def test_an_interrupt_prints_one_line_and_ends_the_command_by_its_signal(scene, wait, send, number):
    wait(scene)
    send(scene.process.pid, number)
    assert scene.ends_cleanly(-number) == f"error: interrupted by {number.name}\n"


def test_a_child_that_ignores_the_request_to_end_is_killed(scene):
    scene.replace_ptxas("trap '' TERM; touch waiting; sleep 1000")
    scene.start(LINK).wait_for("waiting")
    scene.process.send_signal(signal.SIGHUP)
    assert scene.ends_cleanly(-signal.SIGHUP) == "error: interrupted by SIGHUP\n"


def test_a_signal_that_is_ignored_stays_so(scene):
    os.mkfifo(scene.folder / "b.npy")
    scene.start(RUN, ignored=[signal.SIGHUP]).wait_for(".ferrule-*")
    scene.process.send_signal(signal.SIGHUP)
    (scene.folder / "b.npy").read_bytes()
    assert scene.process.communicate(timeout=300)[1] == ""
    assert np.load(scene.folder / "a.npy").tolist() == [7]
