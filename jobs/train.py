"""spark-submit jobs/train.py CONF [--as-of TIME] [--set KEY=VALUE ...]"""

import sys

from alsolike.cli import main

sys.exit(main(["train", *sys.argv[1:]]))
