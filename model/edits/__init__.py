"""Private: one file per family of edits. `onnxgraft.model` exports the edits themselves."""
