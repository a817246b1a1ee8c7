"""Private: find and replace, for graphs."""
