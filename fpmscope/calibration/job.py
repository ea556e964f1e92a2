"""The progress emitter and the cancel token of an analysis."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Self

from fpmscope.cancellation import CancelToken
from fpmscope.data.events import EventEmitter
from fpmscope.rig import Colour


@dataclass(frozen=True)
class JobControl:
    progress: EventEmitter
    cancel: CancelToken

    def limit_range(self, start: float, stop: float) -> Self:
        return replace(self, progress=self.progress.limit_range(start, stop))

    def split_by_colour(self, colours: Sequence[Colour]) -> Iterator[tuple[Colour, Self]]:
        """Each colour, with the control for its equal fraction of the job."""
        for index, colour in enumerate(colours):
            progress = self.progress.limit_range(index / len(colours), (index + 1) / len(colours))
            yield colour, replace(self, progress=progress.bind_values(colour=colour))
