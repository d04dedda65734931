"""spark-submit jobs/recommend.py CONF [--as-of TIME] [--set KEY=VALUE ...]"""

import sys

from alsolike.cli import main

sys.exit(main(["recommend", *sys.argv[1:]]))
