import sys

from onnxgraft.cli.main import main

sys.exit(main())
