import sys

from aetlab.cli import main

sys.exit(main())
