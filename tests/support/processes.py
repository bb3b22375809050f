import os
import signal
from contextlib import contextmanager


@contextmanager
def frozen(pid):
    """Keep a process from running, without the cost of starting it again."""
    os.kill(pid, signal.SIGSTOP)
    try:
        yield
    finally:
        os.kill(pid, signal.SIGCONT)
