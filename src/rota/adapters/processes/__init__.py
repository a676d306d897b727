"""Handlers in child processes, which can be killed and are reused from run to run.

    in the worker         in the fork server        in a handler's process
    forkserver.py  <--->  forkserver.py
    runner.py  <--------------------------------->  child.py

A child has three descriptors to its worker: a socket for jobs and reports, a pipe for what it
prints, and a lifeline, which carries nothing and tells each of the other's death.
"""
