"""Every use of ipykernel's internals: turning this process, which may be a fork, into a kernel."""

import atexit
import sys
from pathlib import Path
from typing import Any

from kit.project.system import without

with without("debugpy"):  # nobody can attach to a stage's kernel
    import ipykernel.debugger  # noqa: F401 - a kernel imports it as it starts, and a fork should find that done
    from ipykernel.kernelapp import IPKernelApp


def initialize(connection: Path) -> Any:
    """Open the kernel's sockets, write its connection file, and give its shell."""
    sockets = [] if sys.platform == "win32" else ["--transport=ipc", f"--ip={connection.with_suffix('')}"]
    sys.argv = ["ipykernel_launcher"]
    app = IPKernelApp.instance()
    app.initialize(["-f", str(connection), "--HistoryManager.enabled=False", *sockets])
    return app.shell


def serve() -> None:
    """Run cells until told to shut down, then the exit handlers that they registered."""
    app = IPKernelApp.instance()
    app.start()
    atexit.unregister(app.close)  # slow, and the process is about to end
    atexit._run_exitfuncs()
