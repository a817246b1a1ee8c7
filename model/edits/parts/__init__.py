"""Private: edits to single nodes, values and weights, and to what a model says of itself."""
