"""Private: facts derived from a model. None of them is ever saved."""
