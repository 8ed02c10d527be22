"""SIGTERM, which schedulers send, unwinding the stack as Ctrl-C does, and a clean exit after either."""

import atexit
import signal
import socket
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager

_LONGEST_WAIT_SECONDS, _QUIET_SECONDS = 30.0, 0.05


class Terminated(SystemExit):
    """Ends the process with the status that shells give to SIGTERM."""

    def __init__(self) -> None:
        super().__init__(128 + signal.SIGTERM)


@contextmanager
def cleaning_up_on_sigterm() -> Iterator[None]:
    """Interrupt the block on SIGTERM, and then raise `Terminated`. A program's own handler is left alone.

    Python runs a handler only between bytecodes, and a Polars query gives way to SIGINT alone. So a thread
    hears of the signal through the wake-up socket, and sends that one.
    """
    is_ours = threading.current_thread() is threading.main_thread() and hasattr(signal, "pthread_kill")
    if not is_ours or signal.getsignal(signal.SIGTERM) != signal.SIG_DFL:
        yield
        return
    main, on_sigint, received = threading.get_ident(), signal.getsignal(signal.SIGINT), []
    heard, told = socket.socketpair()
    told.setblocking(False)
    if (other := signal.set_wakeup_fd(told.fileno())) != -1:  # an event loop's
        signal.set_wakeup_fd(other)
    relays = other == -1 and on_sigint in (signal.default_int_handler, signal.SIG_IGN)

    def relay() -> None:
        while number := heard.recv(1):
            if relays and number[0] == signal.SIGTERM:
                received.append(True)
                signal.pthread_kill(main, signal.SIGINT)
                return

    def handle(*_: object) -> None:
        received.append(True)
        signal.signal(signal.SIGTERM, lambda *_: None)  # A second one must not cut the clean-up short.
        if not relays or on_sigint == signal.SIG_IGN:
            raise KeyboardInterrupt

    thread = threading.Thread(target=relay, name="plboost-sigterm", daemon=True)
    thread.start()
    try:
        try:
            signal.signal(signal.SIGTERM, handle)
            yield
        except BaseException:
            atexit.unregister(_wait_for_callbacks)
            atexit.register(_wait_for_callbacks)
            raise
        finally:
            signal.signal(signal.SIGTERM, signal.SIG_DFL)
            signal.set_wakeup_fd(other)
            told.shutdown(socket.SHUT_WR)  # A child process may hold a copy, so closing would not do.
            thread.join()
    finally:
        heard.close()
        told.close()
        if received:
            raise Terminated from None


def _wait_for_callbacks() -> None:
    """A stopped query's threads may still be inside Python functions, and would abort a process that exits."""
    started = busy = time.monotonic()
    while (now := time.monotonic()) - started < _LONGEST_WAIT_SECONDS:
        ours = {each.ident for each in threading.enumerate() if not each.name.startswith("Dummy-")}
        if sys._current_frames().keys() - ours:
            busy = now
        elif now - busy >= _QUIET_SECONDS:
            return
        time.sleep(_QUIET_SECONDS / 10)
