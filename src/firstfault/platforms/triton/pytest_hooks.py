"""Report which configuration Triton's autotuner is about to launch, inside the tests' process."""

import functools
import sys
import threading
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from firstfault.platforms.api import TellVariant
from firstfault.watch.startup import after_import


class _Tuning(threading.local):
    tuner: Any = None
    on_trial = False
    after_trial = False


_now = _Tuning()


def follow_variants(tell: TellVariant) -> None:
    def start() -> None:
        with suppress(AttributeError, KeyError):  # a Triton that is built otherwise goes without
            _wrap(
                sys.modules["triton.runtime.autotuner"].Autotuner, sys.modules["triton.runtime.jit"].JITFunction, tell
            )

    after_import.call("triton", start)


def _wrap(autotuner: Any, function: Any, tell: TellVariant) -> None:
    launch = function.run

    @functools.wraps(launch)
    def run(kernel: Any, *arguments: Any, **options: Any) -> Any:
        if _now.tuner is not None and not options.get("warmup"):
            with suppress(Exception):
                # The tuner waits for each trial, to time it.
                tell(kernel.__name__, _described(options), _now.on_trial or _now.after_trial)
            _now.after_trial = _now.on_trial
        return launch(kernel, *arguments, **options)

    autotuner._bench = _within(autotuner._bench, on_trial=True)
    autotuner.run = _within(autotuner.run, on_trial=False)
    function.run = run


def _within(method: Callable[..., Any], *, on_trial: bool) -> Callable[..., Any]:
    @functools.wraps(method)
    def wrapper(tuner: Any, *arguments: Any, **options: Any) -> Any:
        before = _now.tuner, _now.on_trial
        _now.tuner, _now.on_trial = tuner, on_trial
        try:
            return method(tuner, *arguments, **options)
        finally:
            _now.tuner, _now.on_trial = before

    return wrapper


def _described(options: dict[str, Any]) -> str:
    tuned = dict.fromkeys(name for config in _now.tuner.configs for name in config.all_kwargs())
    settings = ", ".join(f"{name}={options[name]}" for name in tuned if name in options)
    return f"{settings}, which Triton's autotuner {'was trying' if _now.on_trial else 'had chosen'}"
