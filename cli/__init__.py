"""Private: the `onnxgraft` command. Its spellings are public, and described in docs/cli.md."""
