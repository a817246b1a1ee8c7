"""Private: what goes into a run, and judging what comes out."""
