"""Private: the types and shapes of values, and what follows from them."""
