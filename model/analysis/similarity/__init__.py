"""Private: patterns, and the places in a model that are like them."""
