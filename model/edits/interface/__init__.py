"""Private: edits to a graph's inputs and outputs."""
