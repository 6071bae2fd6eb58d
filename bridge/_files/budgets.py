"""Keeps what a file costs to read in proportion to its size."""

from bridge.core.errors import FormatError


class Budget:
    """Raises `complaint` once more than `limit` has been spent."""

    __slots__ = ("_complaint", "left")

    def __init__(self, limit: int, complaint: str) -> None:
        self.left, self._complaint = limit, complaint

    def spend(self, amount: int) -> None:
        self.left -= amount
        if self.left < 0:
            raise FormatError(self._complaint)


def expansion_budget(file_size: int) -> Budget:
    """For the bytes that are decompressed or computed, which the file does not hold as they are."""
    limit = (64 << 20) + 100 * file_size
    return Budget(
        limit, f"The file's {file_size} bytes would expand past the limit of 64 MiB plus 100 times its size."
    )
