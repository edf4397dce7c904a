"""Folders on this machine, on a server or in a bucket, through fsspec."""

import hashlib
import os
import re
import threading
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, nullcontext, suppress
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from functools import partial
from pathlib import Path
from typing import Any
from urllib.parse import unquote

from kit.project.config import Project, Target
from kit.project.credentials import register_credentials
from kit.project.errors import ConfigError, KitError, SourceError
from kit.project.secrets import Secret, reveal
from kit.project.system import replace_file

MAX_FILES = 100_000
# FTP and SFTP give times in whole seconds, so a file this fresh can change again and keep its stamp.
SETTLE_SECONDS = 120

_EXTRAS = {"s3": "s3", "s3a": "s3", "az": "azure", "abfs": "azure", "abfss": "azure", "sftp": "sftp"}
_STAMPED_BY = ("size", "mtime", "created", "modify", "ETag", "etag", "LastModified", "last_modified")
_CREDENTIALS = ("key", "connection_string")  # beside the usual names


@dataclass(frozen=True)
class Entry:
    path: str  # as its file system spells it
    name: str  # as `_kit_file` records it
    size: int
    stamp: str  # differs once the file has changed; empty where that cannot be trusted yet


class Pattern:
    """A glob: a fixed folder, then what the paths under it must match."""

    def __init__(self, glob: str) -> None:
        from fsspec.utils import glob_translate

        fixed = re.split(r"[*?\[]", glob)[0]
        self.folder, self.tail = fixed[: fixed.rfind("/") + 1], glob[fixed.rfind("/") + 1 :] or "**"
        self.is_literal = fixed == glob
        self.names_a_file = self.is_literal and "." in self.tail  # a name without a suffix is a folder's
        self.depth = -1 if "**" in self.tail else self.tail.count("/")  # -1 is any
        self._regex = re.compile(glob_translate(re.sub(r"\*\*(?=[^/])", "**/*", self.tail)), re.IGNORECASE)

    def matches(self, relative: str) -> bool:
        # Half-written uploads, Excel's lock files and Spark's markers lie beside the data.
        hidden = re.search(r"(^|/)(\.|~\$|_SUCCESS$|_temporary/)", relative) and not self.tail.startswith(".")
        return not hidden and bool(self._regex.match(relative))


class Location:
    """A path or URL, with its credentials set apart."""

    def __init__(
        self,
        given: str | os.PathLike[str],
        options: Mapping[str, Any] | None = None,
        reveal: Callable[[Any], Any] = reveal,
    ) -> None:
        self._given, self._reveal = (given, options), reveal
        text = reveal(given) if isinstance(given, Secret) else os.fspath(given).replace(os.sep, "/")
        self.options = reveal(dict(options or {}))
        self.scheme, self.host, self.path = "", "", reveal(text).removeprefix("file://")
        # A secret in an f-string is still a mask here, so the characters of its value cannot mislead.
        if url := re.fullmatch(r"(?!file:)(\w\w+)://(?:([^/]*)@)?([^/@]*)([^@]*|/.*)", text):
            self.scheme, self.host, self.path = url[1].lower(), reveal(url[3]), reveal(url[4])
            self._sign_in(url[2])
        register_credentials(self.options, also=_CREDENTIALS)

    def for_target(self, project: Project, target: Target) -> "Location":
        """The same place, with the secrets of the target that is being loaded."""
        return Location(*self._given, reveal=partial(project.reveal, target=target))

    def _sign_in(self, user: str | None) -> None:
        if self.scheme in ("ftp", "sftp"):
            address = re.fullmatch(r"(\[.+\]|[^:]+)(?::(\d+))?", self.host)
            if not address:
                raise ConfigError(
                    f"The {self.scheme} URL names no valid host and port.",
                    next_step="Percent-encode a password in it, or pass it in storage_options.",
                )
            self.host = address[1]
            name, _, password = (self._reveal(unquote(part)) for part in (user or "").partition(":"))
            found = {"username": name, "password": password, "port": int(address[2] or 0)}
            self.options = {key: value for key, value in found.items() if value} | self.options
        elif user and _EXTRAS.get(self.scheme) == "azure":  # container@account.dfs.core.windows.net
            self.options = {"account_name": self.host.partition(".")[0]} | self.options
            self.host = user
        elif user:
            raise ConfigError(f"A {self.scheme} URL takes no credentials.", next_step="Use storage_options=.")

    def __str__(self) -> str:
        return f"{self.scheme}://{self.host}{self.path}" if self.scheme else self.path

    @contextmanager
    def open(self, root: Path) -> Iterator["Store"]:
        with explained(f"{self} could not be opened"):
            store = Store(self, self._connect(), root)
        try:
            yield store
        finally:
            with suppress(Exception):  # the server may have hung up first
                if self.scheme == "ftp":
                    store.fs.ftp.close()
                elif self.scheme == "sftp":
                    store.fs.loop.call_soon_threadsafe(store.fs.client.close)

    def _connect(self) -> Any:
        import fsspec

        options = self.options | {"skip_instance_cache": True}  # a cached listing would hide new files
        try:
            if self.scheme == "sftp":
                from sshfs import SSHFileSystem

                # By itself sshfs trusts any host; () is asyncssh's word for ~/.ssh/known_hosts.
                checks = {"known_hosts": (), "connect_timeout": 30, "keepalive_interval": 30}
                return SSHFileSystem(self.host.strip("[]"), **checks | options)
            if self.scheme == "ftp":
                options["host"] = self.host.strip("[]")
            if _EXTRAS.get(self.scheme) == "azure":
                return fsspec.filesystem("az", **{"anon": False} | options)
            return fsspec.filesystem(self.scheme or "file", **options)
        except ImportError as error:
            wanted = f"layerkit[{_EXTRAS[self.scheme]}]" if self.scheme in _EXTRAS else "its fsspec package"
            raise ConfigError(f"{self} needs a driver: {error}", next_step=f"Install {wanted}.") from None


class Store:
    """A connection to a Location."""

    def __init__(self, location: Location, fs: Any, root: Path) -> None:
        self.location, self.fs, self.root = location, fs, root
        self.is_local = not location.scheme
        self.is_bucket = location.scheme not in ("", "ftp", "sftp")
        # FTP makes one transfer at a time.
        self._turn: Any = threading.Lock() if location.scheme == "ftp" else nullcontext()

    def path(self, path: str) -> str:
        """The file system's spelling of a path in the location's URL."""
        if self.is_local:
            return Path(os.path.normpath(self.root / os.path.expanduser(path))).as_posix()
        return (self.location.host + path if self.is_bucket else path).rstrip("/") or "/"

    def find(self) -> list[Entry]:
        """The files that match, in the order of their names, with numbers by value."""
        glob = self.location.path
        with explained(f"{self.location} could not be listed"):
            pattern = Pattern(glob)
            if (pattern.is_literal or self.is_local) and self.fs.exists(path := self.path(glob)):
                if (info := self.fs.info(path))["type"] != "directory":
                    return [self._entry(info)]
                folder, pattern = path, Pattern("**")
            else:
                folder = self.path(pattern.folder)
            if not self.is_bucket and self.fs.info(folder)["type"] != "directory":
                raise FileNotFoundError(folder)
            found = []
            for relative, info in self._walk(folder, "", pattern.depth):
                if pattern.matches(relative):
                    found.append(self._entry(info))
                    refuse_too_many(len(found))
            if pattern.is_literal and not (pattern.names_a_file or found or self.is_bucket):
                raise FileNotFoundError(path)
        return in_order(found)

    def _walk(self, folder: str, prefix: str, depth: int) -> Iterator[tuple[str, dict[str, Any]]]:
        # fsspec's own glob passes over a folder that it cannot list, and so over its files.
        for info in self.listing(folder):
            name = info["name"].rstrip("/").rpartition("/")[2]
            if info["name"].rstrip("/") == folder or (name.startswith(".") and info["type"] == "directory"):
                continue
            if info["type"] == "link":
                info = self.fs.info(info["name"]) | {"islink": True}
            if info["type"] != "directory":
                yield prefix + name, info
            elif depth > 0 or (depth < 0 and not info.get("islink")):  # links may loop
                yield from self._walk(info["name"].rstrip("/"), f"{prefix}{name}/", depth - 1)

    def listing(self, folder: str) -> list[dict[str, Any]]:
        try:
            return self.fs.ls(folder, detail=True)
        except FileNotFoundError:
            if not self.is_bucket:
                raise
            self.fs.ls(self.location.host)  # a bucket has no folders, so only the bucket can be missing
            return []

    def _entry(self, info: dict[str, Any]) -> Entry:
        path = info["name"]
        if self.is_local:
            name = path.removeprefix(f"{self.root.as_posix()}/")
        else:
            name = f"{self.location.scheme}://{'' if self.is_bucket else self.location.host}{path}"
        stamp = "" if self._is_fresh(info) else short_stamp(*map(info.get, _STAMPED_BY))
        return Entry(path, name, info["size"], stamp)

    def _is_fresh(self, info: dict[str, Any]) -> bool:
        if self.location.scheme == "sftp":
            modified = info["mtime"]
        elif self.location.scheme == "ftp" and info.get("modify", "")[:14].isdigit():
            modified = datetime.strptime(info["modify"][:14], "%Y%m%d%H%M%S").replace(tzinfo=UTC)
        else:
            # Without MLSD, an FTP server lists a recent file to the minute, in its own zone and with no year.
            days = (datetime.now(UTC) + timedelta(days=days) for days in (-1, 0, 1))
            listed = re.sub(r" 0", " ", str(info.get("modify")))
            return any(listed.startswith(f"{day:%b} {day.day} ") for day in days)
        return abs(time.time() - modified.timestamp()) < SETTLE_SECONDS

    def fetch(self, entry: Entry, copy: Path) -> Path:
        """The file on this machine: itself, or a download at `copy`."""
        if self.is_local:
            return Path(entry.path)
        with explained(f"{entry.name} could not be fetched"), self._turn:
            self.fs.get_file(entry.path, str(copy))
        if copy.stat().st_size != entry.size:
            raise SourceError(
                f"{entry.name} was listed with {entry.size:,} bytes, and {copy.stat().st_size:,} arrived.",
                next_step="If it is still being written, run again when it is complete.",
            )
        return copy

    def put(self, file: Path, path: str) -> None:
        """Store a file, so that it is never seen half written."""
        with explained(f"{path} could not be written"):
            if self.is_bucket:
                return self.fs.put_file(str(file), path)
            folder, _, name = path.rpartition("/")
            self.fs.makedirs(folder, exist_ok=True)
            self.fs.put_file(str(file), f"{folder}/.{name}")
            return self.fs.mv(f"{folder}/.{name}", path)

    def write_private(self, path: str, content: bytes) -> None:
        """Store a small file whole. Where files have modes, only its owner can read it."""
        folder, _, name = path.rpartition("/")
        if self.is_local:
            Path(folder).mkdir(mode=0o700, parents=True, exist_ok=True)
            replace_file(Path(path), content, mode=0o600, durable=True)
        elif self.is_bucket:
            self.fs.pipe_file(path, content)
        else:
            self.fs.makedirs(folder, exist_ok=True)
            write = self._write_private_sftp if self.location.scheme == "sftp" else self.fs.pipe_file
            write(f"{folder}/.{name}", content)
            self.fs.mv(f"{folder}/.{name}", path)

    def _write_private_sftp(self, path: str, content: bytes) -> None:
        """sshfs cannot give a file a mode."""
        from asyncssh import SFTPAttrs
        from fsspec.asyn import sync

        async def write() -> None:
            async with (
                self.fs.client.start_sftp_client() as sftp,
                sftp.open(path, "wb", SFTPAttrs(permissions=0o600)) as file,
            ):
                await file.write(content)

        sync(self.fs.loop, write)


def short_stamp(*facts: object) -> str:
    return hashlib.sha256(" ".join(map(str, facts)).encode()).hexdigest()[:12]


def in_order(entries: list[Entry]) -> list[Entry]:
    return sorted(entries, key=lambda entry: name_order(entry.name))


def name_order(name: str) -> tuple[str, str]:
    """A sort key that compares the numbers in names by value."""
    return re.sub(r"\d+", lambda number: number[0].zfill(30), name), name


def refuse_too_many(count: int) -> None:
    if count > MAX_FILES:
        raise SourceError(f"More than {MAX_FILES:,} files match.", next_step="Narrow the pattern.")


@contextmanager
def explained(what: str) -> Iterator[None]:
    """Each storage client has errors of its own; all become a SourceError."""
    try:
        yield
    except KitError:
        raise
    except FileNotFoundError as error:
        raise SourceError(f"{what}: it does not exist ({error}).", next_step="Check the path.") from None
    except Exception as error:
        advice = "Check the address, the credentials and their rights."
        if type(error).__name__ == "HostKeyNotVerifiable":
            advice = (
                'Add the host\'s key to ~/.ssh/known_hosts, or pass storage_options={"known_hosts": FILE}.'
            )
        raise SourceError(f"{what}: {type(error).__name__}: {error}", next_step=advice) from None
