"""Run the tests inside the watched process, and send their reports to the supervisor."""

import os
import threading
import warnings
from collections.abc import Generator
from contextlib import suppress
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

import pytest

from firstfault.platforms import registry
from firstfault.pytest_plugin.messages import Briefing, Done, Exited, Ready, Report, Variant, Warned

# The supervisor chooses the tests, stops the run and writes the reports.
_LEFT_TO_THE_SUPERVISOR: dict[str, object] = {
    **dict.fromkeys(("lf", "failedfirst", "stepwise", "stepwise_skip", "stepwise_reset", "cacheclear"), False),
    **dict.fromkeys(("xmlpath", "htmlpath", "report_log", "pastebin"), None),
    "maxfail": 0,
    "numprocesses": 0,
    "dist": "no",
    "tx": [],
    "distload": False,
}


class Worker:
    def __init__(self, descriptor: int) -> None:
        os.set_inheritable(descriptor, False)
        self._supervisor = Connection(descriptor)
        self._briefing: Briefing = self._supervisor.recv()
        self._waits = [platform.wait_for_devices() for platform in registry.PLATFORMS if platform.wait_for_devices]
        self._sending = threading.Lock()
        self._pid = os.getpid()
        self._last_variants: dict[str, Variant] = {}
        for platform in registry.PLATFORMS:
            if platform.follow_variants:
                platform.follow_variants()(self._note_variant)

    @pytest.hookimpl(wrapper=True)
    def pytest_cmdline_main(self, config: pytest.Config) -> Generator[None, Any, Any]:
        self._config = config
        for name, value in _LEFT_TO_THE_SUPERVISOR.items():
            if hasattr(config.option, name):
                setattr(config.option, name, value)
        config.option.basetemp = self._briefing.basetemp
        if self._briefing.workerinput is not None:
            vars(config).update(workerinput=self._briefing.workerinput, workeroutput={})
        return (yield)

    @pytest.hookimpl(trylast=True)
    def pytest_configure(self) -> None:
        """Replace the terminal's reporter, which other plugins expect to find, with one that shows nothing."""
        manager = self._config.pluginmanager
        if reporter := manager.get_plugin("terminalreporter"):
            nowhere = Path(os.devnull).open("w")  # noqa: SIM115
            self._config.add_cleanup(nowhere.close)
            manager.unregister(reporter)
            manager.register(type(reporter)(self._config, nowhere), "terminalreporter")

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtestloop(self, session: pytest.Session) -> bool:
        items = {item.nodeid: item for item in session.items}
        self._send(Ready())
        with suppress(EOFError, ConnectionError):
            while order := self._supervisor.recv():
                self._last_variants.clear()
                if (item := items.get(order.nodeid)) is None:
                    self._send(Done("a second collection did not find it; test ids must be the same every time"))
                    continue
                item.ihook.pytest_runtest_protocol(item=item, nextitem=items.get(order.next_nodeid))
                self._send(Done())
        return True

    @pytest.hookimpl(wrapper=True, trylast=True)
    def pytest_runtest_call(self) -> Generator[None, None, None]:
        try:
            return (yield)
        finally:
            self._wait_for_devices()

    pytest_runtest_teardown = pytest_runtest_call

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        report.user_properties = [(name, _plain(value)) for name, value in report.user_properties]
        self._send(Report(self._config.hook.pytest_report_to_serializable(config=self._config, report=report)))

    def pytest_warning_recorded(self, warning_message: warnings.WarningMessage, when: str) -> None:
        if when == "runtest":
            warning = warning_message
            self._send(Warned(warning.category.__name__, str(warning.message), warning.filename, warning.lineno))

    def pytest_keyboard_interrupt(self, excinfo: pytest.ExceptionInfo[BaseException]) -> None:
        if isinstance(excinfo.value, pytest.exit.Exception):
            self._send(Exited(excinfo.value.msg, excinfo.value.returncode))

    def _wait_for_devices(self) -> None:
        """Kernels run later than their launch, so a fault would otherwise surface in some later test."""
        for wait in self._waits:
            wait()

    def _note_variant(self, kernel: str, text: str, earlier_have_finished: bool) -> None:
        variant = Variant(kernel, text, earlier_have_finished)
        if self._last_variants.get(kernel) != variant:
            self._last_variants[kernel] = variant
            self._send(variant)

    def _send(self, message: object) -> None:
        if os.getpid() == self._pid:  # not a child that a test forked
            with self._sending, suppress(ConnectionError):
                self._supervisor.send(message)


def _plain(value: object) -> object:
    return value if type(value) in (str, int, float, bool, type(None)) else str(value)
