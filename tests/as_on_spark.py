"""Shards in memory that refuse what Spark would: values that are not packable, and functions that hold a log."""

from dataclasses import replace

import numpy as np
from pyspark import cloudpickle

from alsolike.engine import codec
from alsolike.engine.shards import InMemory


def stored(value):
    return codec.decode(np.frombuffer(bytearray().join(codec.encode(value)), np.uint8))


class AsOnSpark(InMemory):
    def __reduce__(self):
        raise TypeError("A function for the executors refers to a Log or to Shards. Take what it needs out first.")

    def flat_map(self, function):
        sent = cloudpickle.loads(cloudpickle.dumps(function))
        return AsOnSpark(result for value in self._values for result in sent(value))

    def union(self, other):
        return AsOnSpark([*self._values, *other._values])

    def keep(self):
        return AsOnSpark(self.collect())

    def collect(self):
        return [stored(value) for value in self._values]

    def share(self, value):
        return super().share(stored(value))

    def _gather(self, count):
        return AsOnSpark(super()._gather(count).collect())


def as_on_spark(log):
    return replace(log, blocks=AsOnSpark(log.blocks.collect()))
