"""The tests, as a package so that `python -m tests.sweep.calls` finds this one."""
