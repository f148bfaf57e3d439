"""`ferrule check`, from its command line to its exit status."""

import argparse
import json
import os
import shlex
import signal
import subprocess
import sys
import tempfile
from pathlib import Path

from ferrule._errors import Error
from ferrule._files import replace_file
from ferrule.check import keeping, report
from ferrule.check.checker import Result, check
from ferrule.check.folder import Recording

FAULT, USAGE, COMMAND_FAILED = 1, 2, 3


def parse(words: list[str]) -> argparse.Namespace:
    parser = argparse.ArgumentParser("ferrule check", usage="%(prog)s [FLAG...] -- COMMAND...", allow_abbrev=False)
    for flag in ("-o", "--save", "--json", "--sarif", "--record", "--from"):
        parser.add_argument(flag, type=Path, dest=flag.strip("-").replace("from", "recording"))
    parser.add_argument("command", nargs=argparse.REMAINDER)
    options = parser.parse_args(words)
    options.command = options.command[options.command[:1] == ["--"] :]
    outputs = [each for each in (options.o, options.json, options.sarif) if each]
    if bool(options.command) == bool(options.recording):
        raise Error("give either a command, as in 'ferrule check -- python train.py', or --from DIR")
    if options.record and (outputs or options.save or options.recording):
        raise Error("--record only records; give the other flags to 'ferrule check --from DIR'")
    if options.record and options.record.exists() and any(options.record.iterdir()):
        raise Error(f"{options.record} is not empty")
    if options.recording and not options.recording.is_dir():
        raise Error(f"{options.recording} is no folder")
    if len({each.resolve() for each in outputs}) != len(outputs):
        raise Error("one file is given for two outputs")
    # The command may take hours, so what is bound to fail afterwards fails now.
    for output in outputs:
        if output.is_dir() or not os.access(output.resolve().parent, os.W_OK):
            raise Error(f"cannot write {output}")
        if any(os.path.exists(word) and output.exists() and output.samefile(word) for word in options.command):
            raise Error(f"{output} is part of the command, and cannot be an output too")
    return options


def run_command(words: list[str], recording: Recording) -> int:
    """Ctrl-C ends the command, and what it has launched until then is checked."""
    before = signal.signal(signal.SIGINT, lambda *_: None)
    try:
        return subprocess.run(words, env=os.environ | recording.environment()).returncode
    except OSError as error:
        raise Error(f"cannot run {words[0]!r}: {error.strerror}") from None
    finally:
        signal.signal(signal.SIGINT, before)


def describe_failure(words: list[str], status: int) -> str:
    how = f"with status {status}" if status > 0 else f"of signal {-status} ({signal.strsignal(-status)})"
    return report.printable(f"the command has failed by itself, {how}: {shlex.join(words)}")


def show_progress(done: int, total: int) -> None:
    if sys.stderr.isatty():
        print(
            "\r\x1b[K" + f"checking: {done} of {total} variants" * (done < total), end="", file=sys.stderr, flush=True
        )


def keep(options: argparse.Namespace, recording: Recording, result: Result, status: int | None) -> None:
    for path, write in ((options.json, report.as_json), (options.sarif, report.as_sarif)):
        if path:
            replace_file(path, f"{json.dumps(write(result, status), indent=1)}\n".encode())
    remarks = keeping.save(result, options.save) if options.save else []
    if options.o and (result.has_errors() or status):
        remarks.append(f"{options.o} is not written")
    elif options.o:
        remarks += keeping.link_module(recording, result, options.o)
    for remark in remarks:
        print(f"note: {report.printable(remark)}", file=sys.stderr)


def run(options: argparse.Namespace, scratch: Path) -> int:
    recording = Recording((options.record or options.recording or scratch).absolute())
    recording.folder.mkdir(parents=True, exist_ok=True)
    status = run_command(options.command, recording) if options.command else None
    result = Result()
    if not options.record:
        result = check(recording, recording.read(), show_progress)
        print(report.as_text(result), flush=True)
    if status:
        print(f"error: {describe_failure(options.command, status)}", file=sys.stderr)
    keep(options, recording, result, status)
    return FAULT if result.has_errors() else COMMAND_FAILED if status else 0


def main(words: list[str]) -> int:
    try:
        options = parse(words)
        with tempfile.TemporaryDirectory(prefix="ferrule-") as scratch:
            return run(options, Path(scratch))
    except (Error, OSError) as error:
        print(f"error: {error}", file=sys.stderr)
        return USAGE
    except KeyboardInterrupt:
        return 128 + signal.SIGINT
