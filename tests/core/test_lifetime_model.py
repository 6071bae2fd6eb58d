from hypothesis import settings
from support.model import lifetime_machine

TestLifetimes = lifetime_machine(["numpy"]).TestCase
TestLifetimes.settings = settings(max_examples=60, stateful_step_count=30)
