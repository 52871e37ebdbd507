"""Start background threads with signals blocked, since Python handles them in the main thread."""

import signal
import threading
from collections.abc import Callable


def in_background(work: Callable[[], object]) -> threading.Thread:
    thread = threading.Thread(target=work, name="firstfault", daemon=True)
    mask = signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())
    try:
        thread.start()
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)
    return thread
