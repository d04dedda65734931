"""spark-submit jobs/report.py CONF [--as-of TIME] [--set KEY=VALUE ...]"""

import sys

from alsolike.cli import main

sys.exit(main(["report", *sys.argv[1:]]))
