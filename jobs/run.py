"""spark-submit jobs/run.py CONF [--as-of TIME] [--set KEY=VALUE ...]"""

import sys

from alsolike.cli import main

sys.exit(main(["run", *sys.argv[1:]]))
