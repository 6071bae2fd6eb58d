from types import ModuleType

from bridge.core.ingest import Source

class CupySource(Source):
    def __init__(self, cupy: ModuleType) -> None: ...
