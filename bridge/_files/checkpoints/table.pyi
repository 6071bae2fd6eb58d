from collections.abc import Iterator

from typing_extensions import Buffer

def table_items(data: Buffer, verify: bool, /) -> Iterator[tuple[bytes, bytes]]: ...
