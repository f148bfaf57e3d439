"""`pytest --ferrule`. Each test's launches are proved as it ends, and the whole run's at the end, for all sizes."""

import os
import tempfile
from collections.abc import Generator
from pathlib import Path
from typing import Any

import pytest


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.addoption("--ferrule", action="store_true", help="check the GPU kernels that the tests launch")


@pytest.hookimpl(tryfirst=True)
def pytest_load_initial_conftests(early_config: pytest.Config) -> None:
    """A conftest.py may launch a kernel already."""
    if early_config.known_args_namespace.ferrule:
        early_config.pluginmanager.register(Checking(early_config), "ferrule-checking")


class Checking:
    def __init__(self, config: pytest.Config) -> None:
        # Every run of pytest imports this file, and most need none of the rest.
        from ferrule.check import recording
        from ferrule.check.folder import VARIABLE, Recording

        # A worker of xdist, and a run under `ferrule check`, record into a folder that another process reports on.
        self.reports = VARIABLE not in os.environ
        if self.reports:
            folder = tempfile.TemporaryDirectory(prefix="ferrule-")
            environment = pytest.MonkeyPatch()
            config.add_cleanup(folder.cleanup)
            config.add_cleanup(environment.undo)
            for name, value in Recording(Path(folder.name)).environment().items():
                environment.setenv(name, value)
        self.recording = Recording(Path(os.environ[VARIABLE]))
        self.report = ""
        recording.start()

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_setup(self) -> None:
        from ferrule.check.recording.recorder import recorder

        recorder.forget()

    def faults_of(self, test: str) -> str:
        from ferrule.check.checker import check_as_launched
        from ferrule.check.report import spell_finding

        found = check_as_launched(self.recording, [event for event in self.recording.read() if event.test == test])
        return "\n".join(spell_finding(*item) for item in found.items() if item[0].rule.severity == "error")

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_call(self, item: pytest.Item) -> Generator[None, object, object]:
        try:
            result = yield
        except Exception:
            item.add_report_section("call", "ferrule", self.faults_of(item.nodeid))
            raise
        if faults := self.faults_of(item.nodeid):
            pytest.fail(faults, pytrace=False)
        return result

    def pytest_sessionfinish(self, session: pytest.Session) -> None:
        from ferrule.check import report
        from ferrule.check.checker import check
        from ferrule.check.command import show_progress
        from ferrule.check.folder import Recording

        if not self.reports or session.config.option.collectonly or session.exitstatus == pytest.ExitCode.INTERRUPTED:
            return
        result = check(self.recording, Recording(self.recording.folder).read(), show_progress)
        self.report = report.as_text(result)
        # A fixture's teardown or an import may have made the launch.
        if result.has_errors() and session.exitstatus == pytest.ExitCode.OK:
            session.exitstatus = pytest.ExitCode.TESTS_FAILED

    def pytest_terminal_summary(self, terminalreporter: Any) -> None:
        if self.report:
            terminalreporter.section("ferrule")
            terminalreporter.write_line(self.report)
