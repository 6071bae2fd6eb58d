"""What the reader and the writer agree on."""

from bridge.core.dtype import dtype
from bridge.core.dtype_table import ROWS

METADATA = "__metadata__"
LENGTH_BYTES = 8
# By the format's name. A triple gives the packed form of a sub-byte type, which is what the format stores.
DTYPES = {row.safetensors: dtype((row.code, row.bits, 1)) for row in ROWS if row.safetensors}
