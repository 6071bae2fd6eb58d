"""Linux: hands a segment's file descriptor to whoever presents a claim to it.

The standard library's DupFd does the same, but leaves a socket file behind a killed process, loses what is
on its way when the sender exits, and needs several round trips. Named shared memory would need no courier,
but it outlives a killed program and must fit in /dev/shm, which has 64 MB in a Docker container.
"""

import contextlib
import errno
import multiprocessing
import multiprocessing.util
import os
import pickle
import select
import socket
import subprocess
import sys
import threading
import time
import warnings
import weakref
from multiprocessing.process import BaseProcess
from pathlib import Path
from typing import NamedTuple

from bridge._processes import late_delivery
from bridge._processes.late_delivery import DESCRIPTOR, LONGEST_DATAGRAM, reply
from bridge._processes.segment import Segment
from bridge.core.tensor import Tensor
from bridge.core.wrap import wrap

_PATIENCE_AT_EXIT = 0.2
_SECONDS_BETWEEN_LOOKS = 0.005
_MILLISECONDS_BETWEEN_REQUESTS = 100
# Just after a multiprocessing.Queue has pickled what it still holds, which it does at -5.
_EXIT_PRIORITY = -6


def _new_address() -> bytes:
    return b"\0bridge-" + os.urandom(12).hex().encode()


def _datagram_socket(address: bytes | None) -> socket.socket:
    endpoint = socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM)
    endpoint.setblocking(True)  # Whatever socket.setdefaulttimeout says.
    if address is not None:
        endpoint.bind(address)
    return endpoint


class Claim(NamedTuple):
    """Good once. Any local process can reach the address, so it is the secret that grants access."""

    address: bytes
    secret: bytes

    def redeem(self, name: str) -> int:
        with _datagram_socket(_new_address()) as endpoint:
            sender = None
            while sender != self.address:
                self._ask_until_answered(endpoint)
                room = socket.CMSG_LEN(DESCRIPTOR.size)
                answer, rights, _, sender = endpoint.recvmsg(LONGEST_DATAGRAM, room, socket.MSG_CMSG_CLOEXEC)
                for (descriptor,) in DESCRIPTOR.iter_unpack(rights[0][2] if rights else b""):
                    # Once the sender has gone anyone may take its address, but nobody else knows the name.
                    if answer == name.encode():
                        return int(descriptor)
                    os.close(descriptor)
        if answer == name.encode():
            raise OSError(errno.EMFILE, os.strerror(errno.EMFILE))
        raise ConnectionRefusedError

    def _ask_until_answered(self, endpoint: socket.socket) -> None:
        """Asking again is how the death of the sender is noticed."""
        answers = select.poll()
        answers.register(endpoint, select.POLLIN)
        try:
            while True:
                endpoint.sendto(self.secret, self.address)
                if answers.poll(_MILLISECONDS_BETWEEN_REQUESTS):
                    return
        except ConnectionError:
            if not answers.poll(0):  # It may have answered just before it went.
                raise

    def cancel(self) -> None:
        """A request from a socket without an address gets no reply."""
        with _datagram_socket(None) as endpoint:
            endpoint.sendto(self.secret, self.address)


class _Courier:
    def __init__(self) -> None:
        self._lock = threading.Lock()
        self.waiting: dict[bytes, Segment] = {}
        # These make live_count() include each message. They are kept apart from the segments, because
        # without the GIL an object is freed only when the thread that made it next runs.
        self._counted: dict[bytes, Tensor] = {}
        self.pool_tasks: dict[bytes, weakref.finalize[[bytes], threading.Thread]] = {}
        self._inbox: socket.socket | None = None
        self._address = _new_address()
        self._stop_request = os.urandom(16)

    def issue(self, segment: Segment) -> Claim:
        with self._lock:
            if self._inbox is None:
                inbox = _datagram_socket(self._address)
                self._server = threading.Thread(target=self._serve, args=(inbox,), name="bridge", daemon=True)
                self._server.start()
                self._inbox = inbox
        secret = os.urandom(16)
        self._counted[secret] = wrap(b"", "uint8", 0)
        self.waiting[secret] = segment
        # A Pool that is left early drops its unread tasks, and the thread that sent them goes with the Pool.
        if (thread := threading.current_thread()).name.endswith("(_handle_tasks)"):
            self.pool_tasks[secret] = weakref.finalize(thread, self.drop, secret)
            self.pool_tasks[secret].atexit = False
        return Claim(self._address, secret)

    def _serve(self, inbox: socket.socket) -> None:
        while (request := inbox.recvfrom(LONGEST_DATAGRAM))[0] != self._stop_request:
            self._answer(inbox, *request)

    def _answer(self, inbox: socket.socket, secret: bytes, receiver: bytes | None) -> None:
        if (segment := self.waiting.get(secret)) is None:
            reply(inbox, receiver)
        elif reply(inbox, receiver, segment.name, segment.handle):
            self.drop(secret)  # Only now, or the process could exit before the reply has left.

    def drop(self, secret: bytes) -> None:
        if (finalizer := self.pool_tasks.pop(secret, None)) is not None:
            finalizer.detach()
        self._counted.pop(secret, None)
        self.waiting.pop(secret, None)

    def leave_to_late_delivery(self, program: int) -> None:
        """Passes on the socket, with the requests that are queued in it, and all that is waiting."""
        assert self._inbox is not None
        if getattr(sys, "frozen", False):
            raise OSError("a frozen application has no interpreter to run")
        self._inbox.sendto(self._stop_request, self._address)
        self._server.join()
        waiting = {secret: (segment.name, segment.handle) for secret, segment in self.waiting.copy().items()}
        subprocess.run(
            [sys.executable, "-I", "-S", late_delivery.__file__],
            input=pickle.dumps((self._inbox.fileno(), waiting, program)),
            pass_fds=[self._inbox.fileno(), *(descriptor for _, descriptor in waiting.values())],
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            check=True,
        )

    def close(self) -> None:
        for secret in list(self.waiting):
            self.drop(secret)
        if self._inbox is not None:
            self._inbox.close()


def issue(segment: Segment) -> Claim:
    return _courier.issue(segment)


def wait_for_a_delivery(patience: float) -> bool:
    """False if no message is on its way, or none is received in time."""
    awaited, deadline = set(_courier.waiting.copy()), time.monotonic() + patience
    while awaited and time.monotonic() < deadline:
        time.sleep(_SECONDS_BETWEEN_LOOKS)
        if not awaited.issubset(_courier.waiting.copy()):
            return True
    return False


def _main_process(parent: BaseProcess) -> int:
    """The id of the program's first process, which may read what a child of its child has sent."""
    pid = parent.pid or 0
    with contextlib.suppress(OSError):
        while parent.name != "MainProcess":
            above = int(Path(f"/proc/{pid}/stat").read_bytes().rpartition(b")")[2].split()[1])
            if not os.path.samefile(f"/proc/{above}/exe", "/proc/self/exe"):
                break
            pid = above
    return pid


def _in_data_loader_worker() -> bool:
    """Such a worker is told to stop only when nobody wants the batches that it has sent ahead."""
    data = sys.modules.get("torch.utils.data")
    return data is not None and data.get_worker_info() is not None


def _finish_deliveries() -> None:
    if _in_data_loader_worker():
        return
    for secret in list(_courier.pool_tasks):  # Every Pool has ended by now.
        _courier.drop(secret)
    while wait_for_a_delivery(_PATIENCE_AT_EXIT):
        pass
    if not _courier.waiting:
        return
    loss = f"Process {os.getpid()} is exiting, and {len(_courier.waiting)} shared tensor(s) that it sent"
    parent = multiprocessing.parent_process()
    if parent is None or not parent.is_alive():
        warnings.warn(f"{loss} have not been received. They are lost.", RuntimeWarning, stacklevel=1)
        return
    try:
        _courier.leave_to_late_delivery(_main_process(parent))
    except (OSError, subprocess.CalledProcessError) as error:
        print(f"{loss} are lost, since no process could be started to keep them: {error}", file=sys.stderr)
        sys.stdout.flush()
        os._exit(1)  # An exception would leave the exit status at 0.
    _start_afresh()


def _arrange_to_finish(_owner: object = None) -> None:
    """Before Python 3.13, a child of multiprocessing does not run what is registered with atexit."""
    multiprocessing.util.Finalize(None, _finish_deliveries, exitpriority=_EXIT_PRIORITY)


def _start_afresh() -> None:
    global _courier
    _courier.close()
    _courier = _Courier()
    _arrange_to_finish()


_courier = _Courier()
_arrange_to_finish()
os.register_at_fork(after_in_child=_start_afresh)
# A new multiprocessing child drops the finalizers that it has inherited.
multiprocessing.util.register_after_fork(_Courier, _arrange_to_finish)
