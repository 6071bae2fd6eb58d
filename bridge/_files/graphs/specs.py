from bridge._convert.specs import TensorSpec, parse_specs

__all__ = ["TensorSpec", "parse_specs"]
