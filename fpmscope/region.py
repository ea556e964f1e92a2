"""The one rectangle type: a part of a sensor, a frame or an image."""

from typing import NamedTuple


class Region(NamedTuple):
    """A rectangle in pixels."""

    top: int
    left: int
    height: int
    width: int

    @property
    def shape(self) -> tuple[int, int]:
        return self.height, self.width

    @property
    def rows(self) -> slice:
        return slice(self.top, self.top + self.height)

    @property
    def columns(self) -> slice:
        return slice(self.left, self.left + self.width)

    def crop_centre(self, max_side_px: int) -> "Region":
        """The central part whose sides are at most `max_side_px`."""
        height, width = min(max_side_px, self.height), min(max_side_px, self.width)
        top, left = (self.height - height) // 2, (self.width - width) // 2
        return Region(self.top + top, self.left + left, height, width)

    def is_inside(self, shape: tuple[int, int]) -> bool:
        """Whether the region lies wholly within an image of `shape`."""
        return 0 <= self.top <= shape[0] - self.height and 0 <= self.left <= shape[1] - self.width
