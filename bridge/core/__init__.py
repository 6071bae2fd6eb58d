"""Private. Ingest, plan and export, and the types they work on."""

# Imported for its effect: it adds __dlpack_c_exchange_api__ to Tensor.
from bridge.core import exchange  # noqa: F401
