"""Sizes that a user may have to change on very large logs."""

from pydantic import ByteSize, Field

from alsolike.dataset.packing import EVENTS_PER_BLOCK
from alsolike.errors import InputError
from alsolike.settings import Settings


class Limits(Settings):
    model_size: ByteSize = Field(ByteSize(3 << 30), gt=0)
    """The largest model that the driver and each worker's host may have to hold in memory, such as `8GiB`."""
    events_per_block: int = Field(EVENTS_PER_BLOCK, ge=100, le=50_000_000)
    """The most events in an average block. A block is the group of users that one Spark task works on."""

    def check_model_size(self, what: str, size: int, remedy: str) -> None:
        if size > self.model_size:
            raise InputError(
                f"{what} would take {ByteSize(size).human_readable()}, and `limits.model_size` is "
                f"{self.model_size.human_readable()}. {remedy}, leave out old events with `events.lookback`, or "
                "raise the limit if the driver and the workers have the memory."
            )
