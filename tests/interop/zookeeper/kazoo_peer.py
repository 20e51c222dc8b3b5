"""Takes one of kazoo's locks as told on stdin: `kazoo_peer.py HOSTS CLASS PATH`."""

import sys
import time
from pathlib import Path

from kazoo.client import KazooClient

hosts, kind, path = sys.argv[1:]
client = KazooClient(hosts)
client.start(timeout=60)
lock = getattr(client, kind)(path)
for line in sys.stdin:
    command, *arguments = line.split()
    if command == "count":
        counter = Path(arguments[0])
        for _ in range(int(arguments[1])):
            with lock:
                value = int(counter.read_text())
                time.sleep(0.001)
                counter.write_text(str(value + 1))
        print(True, flush=True)
    elif command == "release":
        print(lock.release(), flush=True)
    else:
        print(lock.acquire(blocking=command == "acquire"), flush=True)
client.stop()
