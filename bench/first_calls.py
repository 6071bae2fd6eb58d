"""Times a call as the first in a new process, which is how a program loads its model.

Called again, a reader that uses malloc gets back the memory of its last result, with no page faults.
"""

from support.process import output_of

ROUNDS = 3


def first_call_seconds(setup, statement):
    code = f"""
        import numpy, time
        {setup}
        numpy.ones(3 << 30, "uint8")  # A virtual machine's host takes back memory that stays free.
        start = time.perf_counter()
        result = {statement}
        print(time.perf_counter() - start)
    """
    return min(float(output_of(code)) for _ in range(ROUNDS))


def beside_peer(path, peer_setup, peer, verify=True):
    """`peer` is the name of a function that takes the path."""
    ours = first_call_seconds("from bridge import load", f"load({str(path)!r}, verify={verify})")
    theirs = first_call_seconds(peer_setup, f"{peer}({str(path)!r})")
    return f"{ours * 1e3:.0f} ms, and {peer} {theirs * 1e3:.0f} ms: {theirs / ours:.1f}x"
