"""Private: edits as stored data, for recipes, scripts and recovery."""
