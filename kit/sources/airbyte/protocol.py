"""One run of a connector's process, as the messages that it writes."""

import os
import subprocess
from collections import deque
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from tempfile import TemporaryFile
from typing import Any

import msgspec
import psutil

from kit.project.errors import ConfigError, SourceError
from kit.project.system import kill_tree

MAX_LINE_BYTES = 128 * 2**20
_QUIET = {"DO_NOT_TRACK": "1", "SENTRY_DSN": "", "PYTHONUTF8": "1"}


class Record(msgspec.Struct, gc=False):
    stream: str
    data: msgspec.Raw
    meta: dict[str, Any] | None = None


class Message(msgspec.Struct, rename={"kind": "type"}, gc=False):
    kind: str
    record: Record | None = None
    state: dict[str, Any] | None = None
    spec: dict[str, Any] | None = None
    catalog: dict[str, Any] | None = None
    trace: dict[str, Any] | None = None
    log: dict[str, Any] | None = None
    control: dict[str, Any] | None = None


_decode = msgspec.json.Decoder(Message).decode


def messages(
    name: str, command: list[str], root: Path, rotate: Callable[[dict[str, Any]], None]
) -> Iterator[Message]:
    """Raises SourceError at the end, unless the connector finished well. `rotate` gets each new config."""
    errors: list[str] = []
    logged: deque[str] = deque(maxlen=1)
    unfinished = False

    def heed(line: bytes) -> Message | None:
        nonlocal unfinished
        try:
            message = _decode(line)
        except ValueError as error:  # the protocol lets a connector print other things
            if line.lstrip().startswith(b"{") and (b'"RECORD"' in line or not line.endswith(b"\n")):
                errors.append(f"It wrote a broken message ({error}).")
            return None
        if message.control and (new := message.control.get("connectorConfig")):
            rotate(new["config"])
        elif message.log and message.log.get("level") in ("ERROR", "FATAL"):
            logged.append(str(message.log.get("message"))[:2000])
        elif message.trace and (fault := message.trace.get("error")):
            errors.extend(fault[part][:2000] for part in ("message", "internal_message") if fault.get(part))
            unfinished = True
        elif message.trace and (status := message.trace.get("stream_status")):
            unfinished = status.get("status") != "COMPLETE"
        return message

    environment = {key: value for key, value in os.environ.items() if key != "PYTHONPATH"} | _QUIET
    with TemporaryFile() as stderr:
        try:
            process = psutil.Popen(
                command,
                cwd=root,
                env=environment,
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=stderr,
            )
        except OSError as error:
            raise ConfigError(f"The connector {name} could not be started: {error}") from None
        with process:
            lines = iter(partial(process.stdout.readline, MAX_LINE_BYTES), b"")
            try:
                for line in lines:
                    if len(line) == MAX_LINE_BYTES:
                        raise SourceError(
                            f"The connector {name} wrote a line over the limit of {MAX_LINE_BYTES >> 20} MB.",
                            next_step="Leave the largest fields out in its config.",
                        )
                    if message := heed(line):
                        yield message
            except BaseException:
                kill_tree(process)  # uv runs the connector as its child, and it may have workers
                deque(map(heed, lines), maxlen=0)  # a new credential may still be in the pipe
                raise
        if process.returncode or errors or unfinished:
            stderr.seek(max(0, stderr.seek(0, os.SEEK_END) - 2000))
            said = "\n".join(
                list(dict.fromkeys(errors))[:6] or [*logged, stderr.read().decode(errors="replace")]
            )
            ending = f"exit code {process.returncode}" if process.returncode else "its work unfinished"
            raise SourceError(
                f"The connector {name} stopped with {ending}. {said}".strip(),
                next_step="Correct its config, or what it names, and run again.",
            )
