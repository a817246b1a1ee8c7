"""Private: reading and writing, with the weights left on disk."""
