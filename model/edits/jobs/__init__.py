"""Private: edits that go over a whole model."""
