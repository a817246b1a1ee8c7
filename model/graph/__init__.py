"""Private: immutable records, scopes, and who produces and reads each value."""
