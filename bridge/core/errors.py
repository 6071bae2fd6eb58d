"""The exceptions. Each shows as `bridge.Name` in tracebacks and pickles."""


class BridgeError(Exception):
    """Base of every error that bridge raises about a tensor, a device or a file."""

    __module__ = "bridge"
    # True for strings and tables, which pass through a container instead of failing it.
    _not_numeric = False


class CopyRequiredError(BridgeError, BufferError, ValueError):
    """The memory cannot be shared, and a copy was not allowed."""

    __module__ = "bridge"


class DTypeError(BridgeError, TypeError, BufferError):
    """The element type is unknown, or has no form where it was asked for."""

    __module__ = "bridge"


class LayoutError(BridgeError, BufferError, ValueError):
    """The shape, strides or memory are invalid, or are not those of one dense tensor."""

    __module__ = "bridge"


class DeviceError(BridgeError, BufferError, ValueError):
    """A device or stream is unknown, unavailable or unsuitable."""

    __module__ = "bridge"


class SpecError(BridgeError, ValueError):
    """A spec is malformed, or a tensor does not meet it."""

    __module__ = "bridge"


class FormatError(BridgeError, ValueError):
    """A file, message or pickled state is malformed."""

    __module__ = "bridge"


def not_numeric(what: str, remedy: str = "Encode them as numbers first") -> DTypeError:
    error = DTypeError(f"{what} have no DLPack form. {remedy}.")
    error._not_numeric = True
    return error


def copy_required(reason: str) -> CopyRequiredError:
    return CopyRequiredError(f"Cannot share: {reason}. Use bridge.to(..., copy=None) to allow one copy.")


def refused_by(producer: object, error: Exception) -> BridgeError:
    if isinstance(error, BridgeError):
        return error
    refusal = LayoutError(f"{type(producer).__name__} cannot export its memory: {error}")
    refusal.__cause__ = error
    return refusal
