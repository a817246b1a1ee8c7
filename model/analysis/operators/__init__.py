"""Private: what operators take, and how people type it."""
