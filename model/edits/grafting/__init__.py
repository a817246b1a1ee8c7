"""Private: cutting parts out of a model, and putting them in."""
