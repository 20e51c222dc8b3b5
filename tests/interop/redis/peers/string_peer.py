"""Unmodified locks that keep a string, driven by the lines that peers.rs describes."""

import functools
import sys
import time
import uuid
from pathlib import Path

import redis
import redis_lock

SECONDS = 60
client = redis.Redis.from_url(f"redis://{sys.argv[1]}")


class HandWritten:
    def __init__(self, name, take):
        self.name = name
        self.take = take

    def acquire(self, blocking):
        while not self.take(self.name):
            if not blocking:
                return False
            time.sleep(0.002)
        return True

    def release(self):
        client.delete(self.name)


def set_nx(name):
    return client.set(name, uuid.uuid4().hex, nx=True, px=SECONDS * 1000)


def setnx_then_expire(name):
    return client.setnx(name, uuid.uuid4().hex) and client.expire(name, SECONDS)


@functools.cache
def lock_of(kind, name):
    if kind == "redis-py":
        return client.lock(name, timeout=SECONDS, sleep=0.002)
    if kind == "python-redis-lock":
        return redis_lock.Lock(client, name.removeprefix("lock:"), expire=SECONDS)
    return HandWritten(name, {"set-nx": set_nx, "setnx-expire": setnx_then_expire}[kind])


def count(lock, counter, rounds):
    for _ in range(rounds):
        lock.acquire(blocking=True)
        value = int(counter.read_text())
        time.sleep(0.001)
        counter.write_text(str(value + 1))
        lock.release()
        time.sleep(0.001)


for line in sys.stdin:
    verb, kind, name, *rest = line.rstrip("\n").split("\t")
    lock, outcome = lock_of(kind, name), True
    if verb == "unlock":
        lock.release()
    elif verb == "count":
        count(lock, Path(rest[0]), int(rest[1]))
    else:
        outcome = lock.acquire(blocking=verb == "lock")
    print("true" if outcome else "false", flush=True)
