"""Names the tensors of formats in which one name can come twice."""


class DistinctNames:
    """A name that is taken gets the suffix #2, #3 and so on."""

    def __init__(self) -> None:
        self._uses: dict[str, int] = {}

    def claim(self, name: str) -> str:
        free = name
        while free in self._uses:
            self._uses[name] += 1
            free = f"{name}#{self._uses[name]}"
        self._uses[free] = 1
        return free
