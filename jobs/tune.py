"""spark-submit jobs/tune.py CONF [--as-of TIME] [--set KEY=VALUE ...]"""

import sys

from alsolike.cli import main

sys.exit(main(["tune", *sys.argv[1:]]))
