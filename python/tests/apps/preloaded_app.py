import json
import os

import lockspan

name = os.environ["NAME"]
client = lockspan.connect(os.environ["LOCKSPAN_URL"])
masters_guard = client.mutex(f"{name}-master").acquire()


def app(environ, start_response):
    inherited = masters_guard.held
    masters_guard.release()
    with client.mutex(name) as guard:
        start_response("200 OK", [])
        return [json.dumps([inherited, guard.token]).encode()]
