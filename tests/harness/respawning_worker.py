"""Forks a new worker whenever the last has been killed, to spare each its imports."""

import ctypes
import os
import runpy
import signal

import worker.service  # noqa: F401

PR_SET_PDEATHSIG = 1

while os.fork():
    assert os.waitstatus_to_exitcode(os.wait()[1]) == -signal.SIGKILL, "an unexpected exit"
ctypes.CDLL(None).prctl(PR_SET_PDEATHSIG, signal.SIGKILL)
runpy.run_module("worker", run_name="__main__")
