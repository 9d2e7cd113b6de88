"""Python's garbage collector, tuned for a process that starts by importing a great deal."""

import atexit
import gc


def collect_seldom() -> None:
    """By default it spends a fifth of a command's time looking through modules that never die."""
    gc.set_threshold(100_000)
    atexit.register(gc.freeze)
