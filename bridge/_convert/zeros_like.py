"""`zeros_like`, which unlike `zeros` must read a tensor, and so cannot be in the core."""

from bridge._ingest.dispatch import ingest
from bridge.core.allocate import zeros
from bridge.core.tensor import Tensor


def zeros_like(x: object, /) -> Tensor:
    """Allocate zeros with the shape, dtype and device of another tensor.

    Parameters
    ----------
    x
        A tensor of any framework.

    Returns
    -------
    Tensor
        It is writable, in C order and aligned to 64 bytes.

    Raises
    ------
    DTypeError, LayoutError, DeviceError
        If `x` has no DLPack form, or bridge cannot allocate on its device.
    TypeError
        If `x` is not a tensor.
    """
    tensor = ingest(x)
    return zeros(tensor.shape, tensor.dtype, device=tensor.device)
