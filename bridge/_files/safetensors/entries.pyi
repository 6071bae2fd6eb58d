from typing import Any

from bridge._files.access import File
from bridge._files.entries import Listed

def entries_of(header: dict[str, Any], file: File, body: int) -> dict[str, Listed]: ...
