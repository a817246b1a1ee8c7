"""Past these, input is refused rather than left to exhaust time or memory. See docs/limits.md."""

MAX_NODES = 2_000_000  # in a file, counting bodies and functions; also after inlining
MAX_FILE = 2**31 - 1  # bytes; protobuf's limit
