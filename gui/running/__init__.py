"""Private: running, profiling and verifying in the window."""
