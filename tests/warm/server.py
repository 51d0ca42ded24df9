"""Import one runtime as a worker does, then fork a worker for each request. It runs no model."""

import contextlib
import gc
import importlib
import json
import os
import runpy
import select
import socket
import sys
import traceback

package, runtime, descriptor, *libraries = sys.argv[1:]
sys.path.append(package)

from exportproof.cache import watch  # noqa: E402
from exportproof.processes import leave, wait  # noqa: E402
from exportproof.workers.assignment import import_lean  # noqa: E402


def become_worker(request, streams):
    try:
        for number, stream in enumerate([os.open(os.devnull, os.O_RDONLY), *streams]):
            os.dup2(stream, number)
        os.chdir(request["folder"])
        os.environ.clear()
        os.environ.update(request["environment"] | set_by_imports)
        sys.argv[1:] = request["arguments"]
        runpy.run_module(request["module"], run_name="__main__")
    except BaseException:
        traceback.print_exc()
    finally:
        leave(1)


gc.disable()
at_start = dict(os.environ)
if libraries:  # they load the user's model, so they must find the readers patched
    watch.start()
    watch.patch_readers()
with contextlib.suppress(Exception):  # the worker will meet this itself, and report it
    import_lean(runtime)
    for name in libraries:
        importlib.import_module(name)
set_by_imports = dict(os.environ.items() - at_start.items())
gc.freeze()
gc.enable()

listener = socket.socket(fileno=int(descriptor))
while listener in select.select([listener, sys.stdin], [], [])[0]:
    with listener.accept()[0] as connection:
        message, streams, _, _ = socket.recv_fds(connection, 2**20, 2)
        request = json.loads(message)
        if not (worker := os.fork()):
            listener.close()
            connection.close()
            become_worker(request, streams)
        for stream in streams:
            os.close(stream)
        connection.send(json.dumps(wait(worker, request["timeout"])).encode())
leave(0)
