"""spark-submit jobs/prepare.py CONF [--as-of TIME] [--set KEY=VALUE ...]"""

import sys

from alsolike.cli import main

sys.exit(main(["prepare", *sys.argv[1:]]))
