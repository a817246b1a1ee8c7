"""Private: what needs both edits and runs."""
