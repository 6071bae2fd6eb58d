from collections.abc import Callable
from typing import Any, final

from bridge.core.tensor import Tensor

@final
class RecordBatch: ...

def is_table(cls: type, /) -> bool: ...
def column_names(table: Any, /) -> list[Any]: ...
def columns_of(table: Any, /) -> dict[Any, Any] | None: ...

table_reader: Callable[[type], Callable[[Any], Tensor | list[Tensor | None] | None] | None]

