"""Programs that get stuck on the host, and programs that only wait. The first argument names one."""

import concurrent.futures
import ctypes
import fcntl
import multiprocessing
import os
import queue
import signal
import socket
import subprocess
import sys
import tempfile
import threading
import time

FORK = multiprocessing.get_context("fork")
first, second = threading.Lock(), threading.Lock()


def in_thread(work, name=None):
    threading.Thread(target=work, name=name, daemon=True).start()


def hold_first(then):
    held = threading.Event()

    def work():
        with first:
            held.set()
            then()

    in_thread(work, "holder")
    held.wait()


def take_first(_=None):
    with first:  # take_first
        pass


def take_second():
    with second:
        pass


def nap():
    time.sleep(3600)


def read_own_pipe(_=None):
    os.read(os.pipe()[0], 1)  # read_own_pipe


def lock_order():
    in_thread(nap)  # a heartbeat does not hide the cycle
    with second:
        hold_first(take_second)
        take_first()


def own_lock():
    with first:
        take_first()


def forked_lock():
    hold_first(nap)
    child = FORK.Process(target=take_first)
    child.start()
    child.join()


def full_pipe():
    subprocess.Popen(["head", "-c", "1000000", "/dev/zero"], stdout=subprocess.PIPE).wait()  # full_pipe


def dead_producer():
    queue.Queue().get()  # dead_producer


def failed_producer():
    in_thread(lambda: {}["label"])
    dead_producer()


def unread_queue():
    results = FORK.Queue()
    child = FORK.Process(target=results.put, args=(bytes(1_000_000),))
    child.start()
    child.join()  # unread_queue


def stuck_in_pool():
    FORK.Pool(2).map(read_own_pipe, [1])


def stuck_in_executor():
    concurrent.futures.ThreadPoolExecutor(2).submit(read_own_pipe).result()


def mutex_with_gil():
    libc, mutex = ctypes.PyDLL(None), ctypes.create_string_buffer(64)
    in_thread(lambda: [time.sleep(0.01) for _ in iter(int, 1)])
    libc.pthread_mutex_lock(mutex)
    libc.pthread_mutex_lock(mutex)  # mutex_with_gil


def file_lock():
    with tempfile.NamedTemporaryFile() as file, open(file.name) as again:  # noqa: PTH123
        os.unlink(file.name)  # noqa: PTH108
        fcntl.flock(file, fcntl.LOCK_EX)
        fcntl.flock(again, fcntl.LOCK_EX)  # file_lock


def server():
    listener = socket.socket(socket.AF_UNIX)
    listener.bind("")
    listener.listen()
    requests = queue.Queue()
    in_thread(lambda: requests.put(listener.accept()))
    requests.get()


def slow_holder():
    hold_first(nap)
    take_first()


def slow_child():
    subprocess.run(["sleep", "3600"], capture_output=True, check=False)


def slow_pool():
    FORK.Pool(2).map(time.sleep, [3600])


def slow_writer():
    source, _ = os.pipe()
    in_thread(nap)
    os.read(source, 1)


def idle_workers():
    requests = queue.Queue()
    in_thread(requests.get)
    threading.Event().wait()


def until_handler():
    signals = queue.SimpleQueue()
    signal.signal(signal.SIGHUP, lambda number, _: signals.put(number))
    signals.get()


def slow_cousin():
    lock, held = FORK.Lock(), FORK.Event()

    def uncle():
        (child := FORK.Process(target=lambda: (lock.acquire(), held.set(), nap()))).start()
        child.join()

    FORK.Process(target=uncle).start()
    held.wait()
    with lock:
        pass


def event_loop():
    import asyncio

    asyncio.new_event_loop().run_forever()


def paused_child():
    subprocess.run(["sh", "-c", "kill -STOP $$"], check=False)


prompt, until_signal = input, signal.pause

if __name__ == "__main__":
    print("ready", flush=True)
    globals()[sys.argv[1]]()
