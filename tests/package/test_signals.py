"""The tests' children can be interrupted, however pytest was started."""

import signal
import subprocess
import sys

import pytest


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGQUIT])
def test_a_child_does_not_ignore_the_terminals_signals(number):
    code = f"import signal; raise SystemExit(signal.getsignal({number:d}) is signal.SIG_IGN)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0
