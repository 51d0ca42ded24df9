"""A verdict with no config: `exportproof.check` and the `check` command.

The caller's process only writes a request and waits. A fresh one, `runner`, turns the request into
a plan and does its steps in a temporary folder. So nothing forks from a process that has run
threads, nothing of the caller's is changed, and no result outlives the call to go stale.
"""
