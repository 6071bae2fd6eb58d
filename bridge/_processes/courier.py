"""Linux: hands a segment's file descriptor to whoever presents its ticket.

The standard library's DupFd does the same, but leaves a socket file behind a killed process, loses what is
on its way when the sender exits, and needs several round trips.
"""

import contextlib
import errno
import multiprocessing
import multiprocessing.util
import os
import socket
import struct
import sys
import threading
import time
from typing import NamedTuple

from bridge._processes.segment import Segment

PATIENCE_AT_EXIT = 30.0
_SECONDS_BETWEEN_LOOKS = 0.005
# Just after a multiprocessing.Queue has pickled what it still holds, which it does at -5.
_EXIT_PRIORITY = -6
_LONGEST_MESSAGE = 64
_DESCRIPTOR = struct.Struct("i")


def _send(channel: socket.socket, message: bytes, descriptor: int | None, *address: str) -> None:
    rights = []
    if descriptor is not None:
        rights.append((socket.SOL_SOCKET, socket.SCM_RIGHTS, _DESCRIPTOR.pack(descriptor)))
    channel.sendmsg([message], rights, socket.MSG_NOSIGNAL, *address)


def _receive(channel: socket.socket) -> tuple[bytes, int | None]:
    room = socket.CMSG_LEN(_DESCRIPTOR.size)
    message, rights, _, _ = channel.recvmsg(_LONGEST_MESSAGE, room, socket.MSG_CMSG_CLOEXEC)
    return message, _DESCRIPTOR.unpack(rights[0][2])[0] if rights else None


def _datagram_socket() -> socket.socket:
    channel = socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM)
    channel.setblocking(True)  # Whatever socket.setdefaulttimeout says.
    return channel


class Ticket(NamedTuple):
    """Good once. Any local process can reach the address, so it is the secret that grants access."""

    address: str
    secret: bytes

    def redeem(self, name: str) -> int:
        """The request carries a socket for the reply, which closes by itself if the sender dies."""
        ours, theirs = socket.socketpair()
        with ours:
            with theirs, _datagram_socket() as channel:
                _send(channel, self.secret, theirs.fileno(), self.address)
            ours.setblocking(True)
            reply, descriptor = _receive(ours)
        # Once the sender has gone anyone may take its address, but nobody else knows the name.
        if reply != name.encode():
            if descriptor is not None:
                os.close(descriptor)
            raise ConnectionRefusedError
        if descriptor is None:
            raise OSError(errno.EMFILE, os.strerror(errno.EMFILE))
        return descriptor

    def cancel(self) -> None:
        with _datagram_socket() as channel:
            _send(channel, self.secret, None, self.address)


class _Courier:
    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._waiting: dict[bytes, Segment] = {}
        self._inbox: socket.socket | None = None
        self._address = ""

    def issue(self, segment: Segment) -> Ticket:
        with self._lock:
            if self._inbox is None:
                inbox = _datagram_socket()
                self._address = f"\0bridge-{os.urandom(12).hex()}"
                inbox.bind(self._address)
                threading.Thread(target=self._serve, args=(inbox,), name="bridge", daemon=True).start()
                self._inbox = inbox
        secret = os.urandom(16)
        self._waiting[secret] = segment
        return Ticket(self._address, secret)

    def _serve(self, inbox: socket.socket) -> None:
        while True:
            self._answer(*_receive(inbox))

    def _answer(self, secret: bytes, reply_to: int | None) -> None:
        segment = self._waiting.get(secret)
        if reply_to is not None:
            if segment is None:
                os.close(reply_to)
            else:
                # The receiver may have died since it asked.
                with contextlib.suppress(OSError), socket.socket(fileno=reply_to) as channel:
                    _send(channel, segment.name.encode(), segment.handle)
        # Only now, or the process could exit before the reply has left.
        self._waiting.pop(secret, None)

    def finish_deliveries(self) -> None:
        """Keeps an exiting child alive for as long as its tickets are being redeemed."""
        parent = multiprocessing.parent_process()
        if parent is None or _in_data_loader_worker():
            return
        left, deadline = 0, 0.0
        while self._waiting and parent.is_alive():
            if len(self._waiting) != left:
                left, deadline = len(self._waiting), time.monotonic() + PATIENCE_AT_EXIT
            elif time.monotonic() > deadline:
                return
            time.sleep(_SECONDS_BETWEEN_LOOKS)

    def close(self) -> None:
        self._waiting.clear()
        if self._inbox is not None:
            self._inbox.close()


def _in_data_loader_worker() -> bool:
    """Such a worker is told to stop only when nobody wants the batches that it has sent ahead."""
    data = sys.modules.get("torch.utils.data")
    return data is not None and data.get_worker_info() is not None


def issue(segment: Segment) -> Ticket:
    return _courier.issue(segment)


def _finish_deliveries() -> None:
    _courier.finish_deliveries()


def _arrange_to_finish(_owner: object = None) -> None:
    multiprocessing.util.Finalize(None, _finish_deliveries, exitpriority=_EXIT_PRIORITY)


def _start_afresh() -> None:
    global _courier
    _courier.close()
    _courier = _Courier()


_courier = _Courier()
os.register_at_fork(after_in_child=_start_afresh)
_arrange_to_finish()
# A new multiprocessing child drops the finalizers that it has inherited.
multiprocessing.util.register_after_fork(_Courier, _arrange_to_finish)
