"""Private: dialogs. Each turns its fields into one edit."""
