"""spark-submit jobs/backtest.py CONF [--as-of TIME] [--set KEY=VALUE ...]"""

import sys

from alsolike.cli import main

sys.exit(main(["backtest", *sys.argv[1:]]))
