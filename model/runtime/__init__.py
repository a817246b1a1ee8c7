"""Private: work that runs in a child process."""
