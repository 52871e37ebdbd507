"""Run trials on a Dask cluster that has one worker for each device.

Each trial is one task, pinned to a worker that we know to be free, and is a child process there. A worker that dies
takes its trial with it: the scheduler has nowhere else to run a pinned task, whatever its own settings for retries.
"""

import asyncio
import logging
import threading
import time
import uuid
from collections.abc import Callable, Iterator
from concurrent.futures import CancelledError
from contextlib import closing, contextmanager, suppress
from functools import partial
from typing import Any

from firstfault.experiments.design import Design
from firstfault.experiments.isolation.protection import Protection
from firstfault.experiments.running.places import Answer
from firstfault.experiments.running.runner import Limits, Runner
from firstfault.experiments.running.stdin import Stdin
from firstfault.experiments.services import TrialServices
from firstfault.experiments.trial import Plan, Trial
from firstfault.model.errors import InputError

_CONNECT_SECONDS = 10
_POLL_SECONDS = 0.5
_TLS_SETTINGS = "name them in DASK_DISTRIBUTED__COMM__TLS__CA_FILE, ...__TLS__CLIENT__CERT and ...__TLS__CLIENT__KEY"

_cancels: dict[str, threading.Event] = {}  # on a worker: the trials that are running, by their tokens


class Cluster:
    def __init__(
        self, address: str, design: Design, services: TrialServices, writable: list[str], stdin: bytes
    ) -> None:
        try:
            import distributed
        except ImportError as error:
            raise InputError("--cluster needs Dask", fix="pip install distributed") from error
        _check(address, distributed)
        # A lost worker or scheduler is the verdict's to report, without Dask's tracebacks.
        self._log = logging.getLogger("distributed")
        self._log_level = self._log.level
        self._run_here = partial(_run_here, design, services, writable, stdin)
        self._lost = (distributed.KilledWorker, CancelledError, OSError, asyncio.TimeoutError)
        self._log.setLevel(logging.CRITICAL)
        self._busy: set[str] = set()
        self._change = threading.Condition()
        try:
            self._client: Any = distributed.Client(address, timeout=_CONNECT_SECONDS, set_as_default=False)
        except (OSError, ValueError, TypeError, RuntimeError) as error:
            self._log.setLevel(self._log_level)
            raise InputError(
                f"cannot connect to a Dask scheduler at {address}: {error}", fix="check the address and TLS settings"
            ) from error
        try:
            self._client.wait_for_workers(1, timeout=_CONNECT_SECONDS)
        except (TimeoutError, asyncio.TimeoutError) as error:
            self.close()
            raise InputError(f"the cluster at {address} has no worker", fix="start one for each device") from error
        # Workers often share a file system, and with it the state that one trial leaves.
        self.width = 1 if design.shares_state else len(self._addresses())

    def workers(self) -> list[str]:
        return sorted(self._addresses())

    def run(self, plan: Plan, limits: Limits, cancelled: threading.Event) -> Trial:
        started, token = time.time(), uuid.uuid4().hex
        with self._free_worker(plan.worker) as (name, address):
            task = partial(self._run_here, plan, limits, token)
            trial = self._await(task, address, cancelled) if address else None
            if address and cancelled.is_set():
                with suppress(*self._lost):
                    self._client.run(_cancel_here, token, workers=[address], on_error="ignore")
        trial = trial or Trial(plan=plan, started=started, lost=True, inconclusive=f"worker {name} was lost")
        trial.worker = name
        return trial

    def call(self, function: Callable[[], Answer], worker: str | None) -> Answer | None:
        with self._free_worker(worker) as (_, address):
            return self._await(function, address, threading.Event()) if address else None

    def close(self) -> None:
        with suppress(*self._lost):
            self._client.close(timeout=_CONNECT_SECONDS)
        self._log.setLevel(self._log_level)

    def _addresses(self) -> dict[str, str]:
        """By name. A worker that is started again keeps its name and gets a new address."""
        if self._client.status != "running":
            return {}
        try:
            workers = self._client.sync(self._client.scheduler.identity, callback_timeout=_CONNECT_SECONDS)["workers"]
        except self._lost:
            return {}
        return {str(worker["name"]): address for address, worker in workers.items()}

    @contextmanager
    def _free_worker(self, wanted: str | None) -> Iterator[tuple[str | None, str | None]]:
        """Its name and address, or no address if there is no such worker."""
        with self._change:
            while True:
                addresses = {name: at for name, at in self._addresses().items() if wanted in (None, name)}
                name = next((name for name in addresses if name not in self._busy), None)
                if name or not addresses:
                    break
                self._change.wait(_POLL_SECONDS)
            self._busy |= {name} if name else set()
        try:
            yield name or wanted, addresses[name] if name else None
        finally:
            with self._change:
                self._busy -= {name}
                self._change.notify_all()

    def _await(self, function: Callable[[], Answer], address: str, cancelled: threading.Event) -> Answer | None:
        done = threading.Event()
        with suppress(*self._lost):
            # Not pure, or Dask would run equal trials only once.
            future = self._client.submit(function, workers=[address], pure=False, retries=0)
            future.add_done_callback(lambda _: done.set())
            while not done.wait(_POLL_SECONDS):
                if cancelled.is_set() or address not in self._addresses().values():
                    future.cancel()
                    return None
            try:
                answer: Answer = future.result(timeout=_CONNECT_SECONDS)
            except (ImportError, AttributeError, RuntimeError) as error:  # from unpickling our task
                raise InputError(
                    f"the cluster cannot run firstfault's trials: {error}",
                    fix="install the same versions of firstfault and Dask on the scheduler and on every worker",
                ) from error
            return answer
        return None


def _check(address: str, distributed: Any) -> None:
    """Given no address, Dask starts a cluster of its own; given a bad one, it takes 20 s to give up."""
    try:
        distributed.comm.get_address_host_port(address)
    except ValueError as error:
        raise InputError(f"{address!r} is not a scheduler's address", fix="for example: tcp://10.0.0.1:8786") from error
    try:
        if address.startswith("tls://") and distributed.Security().get_connection_args("client")["ssl_context"] is None:
            raise InputError(f"{address} needs certificates, and none is set", fix=_TLS_SETTINGS)
    except OSError as error:
        raise InputError(f"cannot load the TLS certificates: {error}", fix=_TLS_SETTINGS) from error


def _run_here(
    design: Design, services: TrialServices, writable: list[str], stdin: bytes, plan: Plan, limits: Limits, token: str
) -> Trial:
    try:
        with closing(Protection(design.cwd, writable)) as protection:
            if stdin:
                with protection.saving():
                    (protection.scratch / "stdin").write_bytes(stdin)
            runner = Runner(design, services, protection, Stdin(protection.scratch / "stdin"))
            return runner.run(plan, limits, _cancels.setdefault(token, threading.Event()))
    finally:
        _cancels.pop(token, None)


def _cancel_here(token: str) -> None:
    if cancel := _cancels.get(token):
        cancel.set()
