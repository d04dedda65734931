import sys

from alsolike.cli import main

sys.exit(main())
