"""spark-submit jobs/evaluate.py CONF [--as-of TIME] [--set KEY=VALUE ...]"""

import sys

from alsolike.cli import main

sys.exit(main(["evaluate", *sys.argv[1:]]))
