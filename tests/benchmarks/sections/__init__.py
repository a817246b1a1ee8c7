"""The sections of benchmark.py. Each module names its own in `SECTIONS`."""
