"""Dtypes, devices, storage, `Tensor` with the protocols that it exports, copies and errors.

It imports no other package of ours, except through `hooks`.
"""

# Imported for its effect: it adds __dlpack_c_exchange_api__ to Tensor.
from bridge.core import exchange  # noqa: F401
