from bridge._convert.target import Target
from bridge.core.dtype import DType

def dtype_asked(element: DType, target: Target, dtype: object, in_container: bool) -> DType: ...
