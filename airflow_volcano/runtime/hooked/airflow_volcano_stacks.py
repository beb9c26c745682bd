"""Lets the runner ask this process for its stacks. `runtime/dump.py` is the other end."""

import _socket
import _thread
import faulthandler
import os

# Importing `signal` this early would hide a signal.py beside the script.
signal = __import__("_signal")


def offer() -> None:
    link = _socket.socket(_socket.AF_UNIX)
    link.setblocking(False)
    link.connect("\0" + os.environ["AIRFLOW_VOLCANO_STACKS"])
    link.setblocking(True)
    about = os.getpid(), os.getppid(), os.environ.get("RANK", ""), os.environ.get("LOCAL_RANK", "")
    link.sendall(",".join(map(str, about)).encode())
    descriptor = link.detach()
    # Few programs use this signal, and it is ignored by default.
    faulthandler.register(signal.SIGURG, descriptor, all_threads=True)
    # The thread must take no signal away from the program, nor show in threading.enumerate().
    earlier = signal.pthread_sigmask(signal.SIG_BLOCK, range(1, 32))
    try:
        _thread.start_new_thread(_answer, (descriptor, os.fstat(descriptor)))
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, earlier)


def _answer(descriptor: int, link: os.stat_result) -> None:
    def is_still_the_link() -> bool:
        """The program may have closed it, and opened a file that has its number now."""
        return os.path.samestat(link, os.fstat(descriptor))

    try:
        if is_still_the_link() and os.read(descriptor, 1) and is_still_the_link():
            faulthandler.dump_traceback(descriptor, all_threads=True)
            os.write(descriptor, b"\0")
    except OSError:
        return
