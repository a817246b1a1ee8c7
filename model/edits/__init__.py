"""Private: what every edit is made with. The edits are in the folders, and `onnxgraft.model` exports them."""
