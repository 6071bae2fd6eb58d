"""Linux: a small program that delivers the shared memory of a sender that has exited.

It runs as a script and imports only the standard library, so it starts quickly and holds little.
"""

import errno
import os
import pickle
import select
import signal
import socket
import struct
import sys
from collections import Counter

LONGEST_DATAGRAM = 64
DESCRIPTOR = struct.Struct("i")
_MILLISECONDS_BETWEEN_LOOKS = 200


def reply(inbox: socket.socket, receiver: bytes | None, name: str = "", descriptor: int = -1) -> bool:
    """Gives the receiver a segment, or with no name a refusal. False if the receiver must ask again.

    It opens no descriptor, so it works in a process that has none left.
    """
    rights = [(socket.SOL_SOCKET, socket.SCM_RIGHTS, DESCRIPTOR.pack(descriptor))] if name else []
    try:
        if receiver:
            inbox.sendmsg([name.encode()], rights, socket.MSG_DONTWAIT | socket.MSG_NOSIGNAL, receiver)
    except OSError as error:
        return error.errno not in (errno.EAGAIN, errno.ETOOMANYREFS)  # The kernel is carrying too much.
    return True


def _deliver(inbox: socket.socket, waiting: dict[bytes, tuple[str, int]], program: int) -> None:
    """Ends when every message has been received, or when the process `program` has gone."""
    users = Counter(descriptor for _, descriptor in waiting.values())
    requests = select.poll()
    requests.register(inbox, select.POLLIN)
    while waiting and os.path.exists(f"/proc/{program}/exe"):
        if requests.poll(_MILLISECONDS_BETWEEN_LOOKS):
            secret, receiver = inbox.recvfrom(LONGEST_DATAGRAM)
            if reply(inbox, receiver, *waiting.get(secret, ())) and secret in waiting:
                _, descriptor = waiting.pop(secret)
                users[descriptor] -= 1
                if not users[descriptor]:
                    os.close(descriptor)


if __name__ == "__main__":
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # The program may survive it, as a notebook does.
    inbox_descriptor, *task = pickle.load(sys.stdin.buffer)
    if os.fork() == 0:  # The sender waits for the first process, and so learns that this one has started.
        _deliver(socket.socket(fileno=inbox_descriptor), *task)
