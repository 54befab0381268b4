"""Starts and stops child processes cleanly."""

import os
import signal
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager


def exit_with_parent(parent_pid: int) -> None:
    """Kill this process as soon as `parent_pid` is no longer its parent."""

    def watch_parent() -> None:
        while os.getppid() == parent_pid:
            time.sleep(0.2)
        os.kill(os.getpid(), signal.SIGKILL)

    threading.Thread(target=watch_parent, daemon=True).start()


@contextmanager
def defer_interrupt() -> Iterator[None]:
    """Deliver SIGINT only after the block. A process that it starts has the signal blocked."""
    if threading.current_thread() is not threading.main_thread():
        yield  # only the main thread is ever interrupted
        return
    received = []
    handler = signal.signal(signal.SIGINT, lambda *_: received.append(True))
    mask = signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGINT})
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)
        signal.signal(signal.SIGINT, handler or signal.SIG_DFL)
        if received:
            signal.raise_signal(signal.SIGINT)
