from hypothesis import HealthCheck, settings
from support.model import lifetime_machine

TestLifetimes = lifetime_machine(
    ["numpy", "torch", "jax", "tensorflow", "arrow", "onnxruntime", "mlx"]
).TestCase
TestLifetimes.settings = settings(
    max_examples=100, stateful_step_count=40, suppress_health_check=list(HealthCheck)
)
