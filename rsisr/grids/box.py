"""Rectangles of whole pixels."""

from typing import NamedTuple


class Box(NamedTuple):
    """Rows `top` to `bottom` and columns `left` to `right`, ends excluded. It may overhang."""

    top: int
    left: int
    bottom: int
    right: int

    @property
    def shape(self) -> tuple[int, int]:
        return self.bottom - self.top, self.right - self.left

    @property
    def is_empty(self) -> bool:
        return self.bottom <= self.top or self.right <= self.left

    @property
    def area(self) -> int:
        return 0 if self.is_empty else self.shape[0] * self.shape[1]

    def __and__(self, other: "Box") -> "Box":
        return Box(
            max(self.top, other.top),
            max(self.left, other.left),
            min(self.bottom, other.bottom),
            min(self.right, other.right),
        )

    def padded(self, pixels: int) -> "Box":
        return Box(self.top - pixels, self.left - pixels, self.bottom + pixels, self.right + pixels)

    def moved(self, rows: int, columns: int) -> "Box":
        return Box(self.top + rows, self.left + columns, self.bottom + rows, self.right + columns)

    def scaled(self, factor: int) -> "Box":
        return Box(*(edge * factor for edge in self))

    def within(self, outer: "Box") -> tuple[slice, slice]:
        """This box's rows and columns in an array that holds `outer`."""
        top, left, bottom, right = self.moved(-outer.top, -outer.left)
        return slice(top, bottom), slice(left, right)
