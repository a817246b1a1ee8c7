"""Which parts of a model can compute in float16."""
