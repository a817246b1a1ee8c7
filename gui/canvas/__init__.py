"""Private: from a graph to cards, to geometry, to pixels, and the gestures that lead back."""
