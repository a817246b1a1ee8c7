"""Where the standalone app starts. It is its own Python, so it must also act as a child process."""

import sys

from onnxgraft.cli.main import main
from onnxgraft.model.runtime import children

if sys.argv[1:] == [children.SERVE_FLAG]:
    children.serve()
else:
    sys.exit(main())
