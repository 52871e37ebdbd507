"""Run each test in a watched process, which is restarted after a fault so that later tests are unaffected."""

import re
import sys
import warnings

import pytest

from firstfault.judge import judge
from firstfault.model.cause import Cause, Outcome
from firstfault.model.event import Event, Role, Witness
from firstfault.model.verdict import Verdict
from firstfault.pytest_plugin.messages import Done, Exited, Ready, Report, RunTest, Variant, Warned
from firstfault.pytest_plugin.process import WatchedProcess
from firstfault.pytest_plugin.reports import Reports
from firstfault.runfolder.folder import SavedRun, remove_run
from firstfault.runfolder.transcript import OUTPUT
from firstfault.watch.retention import remove_excess
from firstfault.workflows.analysis.next_steps import diagnose_step
from firstfault.workflows.analysis.run import judge_run

# A test may provoke these on purpose, and they leave the process as it was.
_REFUSALS = (Cause.LAUNCH_CONFIG, Cause.LAUNCH_RESOURCES, Cause.ARCH_MISMATCH, Cause.INVALID_API_USE)
_LAST_LINES = 30
_MACHINERY = re.compile(r'/(_pytest|pluggy|firstfault/(pytest_plugin|platforms))/|File "<string>"|^Extension modules')


class Supervisor:
    def __init__(self, config: pytest.Config) -> None:
        self._config = config
        self._process: WatchedProcess | None = None
        self._started = 0
        self._told_of: set[str] = set()  # the faults in this process that tests have been warned of

    def pytest_report_header(self) -> str:
        return "firstfault: watching the tests" + (", with guards" if self._config.option.firstfault == "guard" else "")

    @pytest.hookimpl(optionalhook=True, tryfirst=True)
    def pytest_timeout_set_timer(self) -> bool:
        """pytest-timeout keeps the time in the watched process."""
        return True

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_protocol(self, item: pytest.Item, nextitem: pytest.Item | None) -> bool:
        item.ihook.pytest_runtest_logstart(nodeid=item.nodeid, location=item.location)
        reports = Reports(item)
        self._run(reports, nextitem)
        if nextitem is None and self._process:
            self._finish(reports)
        for report in reports.received:
            item.ihook.pytest_runtest_logreport(report=report)
        item.ihook.pytest_runtest_logfinish(nodeid=item.nodeid, location=item.location)
        return True

    @pytest.hookimpl(tryfirst=True)
    def pytest_sessionfinish(self) -> None:
        if self._process:  # the run was stopped early
            remove_run(self._retire().path)

    def _run(self, reports: Reports, nextitem: pytest.Item | None) -> None:
        if self._process is None:
            self._started += 1
            self._process, self._told_of = WatchedProcess(self._config, self._started), set()
            if not any(isinstance(message, Ready) for message in self._process.messages()):
                reports.item.session.shouldfail = "firstfault: the watched process did not get to its tests"
                return self._ended_in(reports)
        process = self._process
        process.send(RunTest(reports.item.nodeid, nextitem.nodeid if nextitem else None))
        for message in process.messages():
            if isinstance(message, Done):
                if message.problem:
                    return reports.fail(f"firstfault could not run this test: {message.problem}", finished=False)
                return self._look(process, reports)
            self._take(message, reports)
        return self._ended_in(reports)

    def _take(self, message: object, reports: Reports) -> None:
        if isinstance(message, Report):
            hook = self._config.hook
            reports.received.append(hook.pytest_report_from_serializable(config=self._config, data=message.serialized))
        elif isinstance(message, Variant):
            reports.note_variant(message)
        elif isinstance(message, Warned):
            self._warn(reports.item, message)
        elif isinstance(message, Exited):
            pytest.exit(message.reason, message.status)

    def _look(self, process: WatchedProcess, reports: Reports) -> None:
        findings = process.new_findings()
        if ruinous := [event for event in findings.events if _ruins(event, process.run)]:
            findings.events = ruinous
            reports.fail(reports.text_of(self._kept(judge(findings), self._retire(), reports.item)))
        elif findings.events and (verdict := judge(findings, int(reports.failed))).fault:
            self._told_of.add(verdict.summary)
            if reports.failed:
                reports.annotate(reports.text_of(verdict))
            else:
                self._warn_of(reports.item, reports.text_of(verdict))

    def _ended_in(self, reports: Reports) -> None:
        run = self._retire()
        verdict = judge_run(run)
        if verdict.outcome is Outcome.CLEAN:
            verdict.outcome, verdict.summary = Outcome.INCONCLUSIVE, "the process exited in the middle of this test"
        text = reports.text_of(self._kept(verdict, run, reports.item))
        if (output := run.path / OUTPUT).exists():  # with Python's stack, from faulthandler
            lines = output.read_text(errors="replace").strip().splitlines()
            start = next((at for at, line in enumerate(lines) if line.startswith("Fatal Python error")), -_LAST_LINES)
            own = [line for line in lines[start:] if not _MACHINERY.search(line)]
            text += "\n\n" + "\n".join(own[:_LAST_LINES])
        reports.fail(text.rstrip(), finished=False)

    def _finish(self, reports: Reports) -> None:
        """After the last test: what only the whole run shows, such as a hook that did not load."""
        run = self._retire()
        run.exit_status = min(run.exit_status or 0, 0)  # a failed test's status is no news
        verdict = judge_run(run)
        if verdict.outcome is Outcome.CLEAN or verdict.summary in self._told_of:
            remove_run(run.path)
        else:
            self._warn_of(reports.item, "not from this test, but from its whole process:\n" + reports.text_of(verdict))

    def _retire(self) -> SavedRun:
        assert self._process
        process, self._process = self._process, None
        return process.finish()

    def _kept(self, verdict: Verdict, run: SavedRun, item: pytest.Item) -> Verdict:
        """The saved command becomes that of this test alone, which `diagnose --from` can then rerun."""
        run.command = [sys.executable, "-m", "pytest", f"{item.path}::{item.nodeid.partition('::')[2]}"]
        run.settings.variables = {}
        run.save()
        remove_excess(run.path.parent)
        verdict.run_folder = str(run.path)
        if verdict.fault and verdict.fault.kernel:
            verdict.next_steps.append(diagnose_step("Rerun this test alone, capture the launch and replay it:", run))
        return verdict

    def _warn_of(self, item: pytest.Item, text: str) -> None:
        self._warn(item, Warned(pytest.PytestWarning.__name__, f"firstfault: {text}", str(item.path), 0))

    def _warn(self, item: pytest.Item, warned: Warned) -> None:
        # By name: the class itself may be a test's own, and xdist must be able to import it.
        known = {"PytestWarning": pytest.PytestWarning, **vars(sys.modules["builtins"])}
        category = known.get(warned.category, UserWarning)
        text = warned.text if category.__name__ == warned.category else f"{warned.category}: {warned.text}"
        message = warnings.WarningMessage(text, category, warned.filename, warned.line)
        arguments = {"warning_message": message, "when": "runtest", "nodeid": item.nodeid, "location": None}
        item.ihook.pytest_warning_recorded.call_historic(kwargs=arguments)


def _ruins(event: Event, run: SavedRun) -> bool:
    """Return whether a kernel faulted in the tests' own process, and not in one that a test started."""
    in_a_kernel = event.role is Role.FAULT and event.witness is Witness.RECORDER and event.fault.cause not in _REFUSALS
    return in_a_kernel and event.fault.pid in (run.pid, None)
