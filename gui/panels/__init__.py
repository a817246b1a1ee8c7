"""Private: the widgets around the canvas. They show a document and emit edits."""
