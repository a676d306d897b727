"""Handlers in child processes, which can be killed and are reused from run to run.

    in the worker         in the fork server        in a handler's process
    forkserver.py  <--->  forkserver.py
    process.py  <-------------------------------->  child.py
    runner.py, which shares the processes out

A child has a socket to its worker for jobs and reports, a pipe for what it prints, a pipe of
tickets for the jobs that queue in it, and a lifeline, which only tells each of the other's death.
"""
