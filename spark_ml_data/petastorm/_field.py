"""One field of a Unischema, which its codec needs too."""

from typing import Any, NamedTuple


class UnischemaField(NamedTuple):
    """None in `shape` is a free side. Fields that differ only in their codec are equal."""

    name: str
    numpy_dtype: Any
    shape: tuple[int | None, ...]
    codec: Any = None
    nullable: bool | None = False

    def __eq__(self, other: object) -> bool:
        return isinstance(other, UnischemaField) and (self[:3], self.nullable) == (other[:3], other.nullable)

    def __ne__(self, other: object) -> bool:
        return not self == other

    def __hash__(self) -> int:
        return hash((self.name, self.nullable))
