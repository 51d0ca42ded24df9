"""Start workers as forks of a server that has imported their runtime, which is most of their work.

A server has the environment of a worker, imports one runtime and never runs it, so no fork misses a
thread. It starts when it is first needed, even from within a step, and ends with the tests.
"""

import json
import os
import socket
import subprocess
import sys
import tempfile
from pathlib import Path

from exportproof.locations import PACKAGE
from exportproof.parts import HANDWRITTEN
from exportproof.registry import RUNTIMES
from exportproof.workers.environment import environment
from exportproof.workers.launcher import run_worker as run_fresh

# It is run as text. The frames of a file of ours would be watched as the user's code.
SERVER = Path(__file__).with_name("server.py").read_text()
FOR_A_SOURCE = (
    "exportproof.tasks.source",
    "transformers.modeling_utils",
    "transformers.generation.utils",
    "transformers.models.auto.modeling_auto",
    "transformers.models.auto.tokenization_auto",
    "transformers.models.auto.processing_auto",
)
READ_AT_START = ("PYTHONPATH", "LD_", "HF_", "XDG_", "HOME", "TMPDIR")
LONGEST_ADDRESS = 107


def _read_at_start():
    return {name: value for name, value in os.environ.items() if name.startswith(READ_AT_START)}


_variables = _read_at_start()
_sockets = tempfile.TemporaryDirectory()  # pytest's own can be too long for a socket
_lifeline, _ = os.pipe()  # its other end closes with this process, which ends the servers


def run_warm(backend, module, asked, reply, timeout):
    """In place of `run_worker`."""
    address = Path(_sockets.name, backend.options.runtime)
    if _needs_fresh(backend, module) or len(bytes(address)) > LONGEST_ADDRESS:
        return run_fresh(backend, module, asked, reply, timeout)
    request = {
        "module": f"exportproof.{module}",
        "arguments": [str(asked), str(reply)],
        "folder": str(Path.cwd()),
        "environment": environment(backend.options, timed=False),
        "timeout": timeout,
    }
    with socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET) as connection:
        if connection.connect_ex(str(address)):
            _start(backend.options, address)
            connection.connect(str(address))
        socket.send_fds(connection, [json.dumps(request).encode()], [1, 2])
        return json.loads(connection.recv(64))


def _needs_fresh(backend, module):
    return (
        module.startswith("timing.")
        or backend.interpreter
        or backend.options.runtime == HANDWRITTEN
        or backend.options.threads != 1
        or _read_at_start() != _variables
    )


def _start(options, address):
    libraries = FOR_A_SOURCE if RUNTIMES[options.runtime].needs == "source" else ()
    address.unlink(missing_ok=True)
    with socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET) as listener:
        listener.bind(str(address))
        listener.listen()
        arguments = [PACKAGE.parent, options.runtime, str(listener.fileno()), *libraries]
        server = subprocess.Popen(
            [sys.executable, "-P", "-u", "-c", SERVER, *arguments],
            stdin=_lifeline,
            pass_fds=[listener.fileno()],
            env=environment(options, timed=True),  # without huge pages, which a fork copies whole
        )
        server.returncode = 0  # nothing waits for it
