"""kit.toml, its targets, and the secrets that belong to them."""

import os
import re
import tomllib
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from pathlib import Path
from typing import Annotated, Any, Literal

import msgspec
from msgspec import Meta, inspect

from kit.project.errors import ConfigError, nearest
from kit.project.secrets import Secret, map_inside, reveal
from kit.project.system import find_root

STAGE_SUFFIXES = (".ipynb", ".py", ".sql")
Name = Annotated[str, Meta(pattern=r"^[a-z][a-z0-9_]*$")]
Count = Annotated[int, Meta(ge=0)]
Duration = str | float  # seconds, or text such as "30m"


class Settings(msgspec.Struct, forbid_unknown_fields=True, kw_only=True):
    """A table of kit.toml."""


class LayerAccess(Settings, kw_only=True):
    connection: str | None = None
    warehouse: str | None = None
    role: str | None = None


class StorageIntegration(Settings, kw_only=True):
    provider: Literal["s3", "azure", "gcs"]
    locations: list[str]
    aws_role_arn: str | None = None
    azure_tenant_id: str | None = None


class Share(Settings, kw_only=True):
    views: list[str]
    accounts: list[str]


class Provision(Settings, kw_only=True):
    connection: str | None = None
    prefix: str | None = None
    retention_days: Count | None = None  # unset leaves the database's own
    auto_suspend: Count = 60
    statement_timeout: Count = 4 * 3600  # seconds
    public_keys: dict[str, str] = {}
    storage: dict[str, StorageIntegration] = {}
    shares: dict[str, Share] = {}
    replicate_to: list[str] = []


class Target(Settings, kw_only=True, dict=True):
    engine: Literal["duckdb", "snowflake"]
    params: dict[str, Any] = {}
    send: bool = False
    protected: bool | None = None
    keep_days: Annotated[float, Meta(ge=0)] = 7
    lock_wait: Annotated[float, Meta(ge=0)] = 30
    landing: str | None = None
    landing_options: dict[str, Any] = {}
    token_store: str | None = None
    path: str | None = None
    memory_limit: str | None = None
    connection: str | None = None
    database: str | None = None
    warehouse: str | None = None
    role: str | None = None
    layers: dict[str, LayerAccess] = {}
    plan: LayerAccess = msgspec.field(default_factory=LayerAccess)  # how `kit plan` signs in
    provision: Provision = msgspec.field(default_factory=Provision)

    @property
    def name(self) -> str:
        return self.__dict__["name"]

    @property
    def is_file(self) -> bool:
        """Whether it is a file on this machine, to which one process at a time can write."""
        return self.engine == "duckdb"

    @property
    def is_protected(self) -> bool:
        return self.engine == "snowflake" if self.protected is None else self.protected


class StageSettings(Settings, kw_only=True):
    needs: list[str] | None = None
    retries: Count = 0
    timeout: Duration | None = None
    notebook: str | None = None
    warehouse: str | None = None  # Snowflake's compute for this stage
    params: dict[str, Any] = {}


class Schedule(Settings, kw_only=True):
    cron: str
    timezone: str = "UTC"
    stages: list[str] = []
    target: str | None = None
    params: dict[str, Any] = {}


class Alerts(Settings, kw_only=True):
    urls: list[str] = []
    on: list[str] | None = None
    targets: list[str] | None = None


class ProjectSettings(Settings, kw_only=True):
    name: str = "project"
    default_target: str | None = None
    layers: list[Name] = msgspec.field(default_factory=lambda: ["raw", "staging", "curated", "analytics"])
    sql_dialect: Literal["duckdb", "snowflake"] = "duckdb"
    jobs: Annotated[int, Meta(ge=1)] = 4
    keep_runs: Annotated[int, Meta(ge=1)] = 50
    warm_kernels: bool = True
    max_quarantine: Annotated[float, Meta(ge=0, le=1)] = 0.1
    personal: list[str] = []  # columns, as layer.table.column


class Project(Settings, kw_only=True, dict=True):
    settings: ProjectSettings = msgspec.field(default_factory=ProjectSettings, name="project")
    targets: dict[Annotated[str, Meta(pattern=r"^\w[\w-]*$")], Target] = {}
    stages: dict[str, StageSettings] = {}
    schedules: dict[str, Schedule] = {}
    alerts: Alerts = msgspec.field(default_factory=Alerts)

    @property
    def root(self) -> Path:
        return self.__dict__["root"]

    @property
    def suites(self) -> Path:
        """The folder of the expectation suites."""
        return self.__dict__.get("suites") or self.root / "expectations"

    @property
    def layers(self) -> list[str]:
        return self.settings.layers

    def target(self, name: str | None = None) -> Target:
        """The named target, else KIT_TARGET, else the default one."""
        name = name or os.environ.get("KIT_TARGET") or self.settings.default_target
        if name is None and len(self.targets) == 1:
            name = next(iter(self.targets))
        if name not in self.targets:
            cause = f"kit.toml has no target {name!r}." if name else "kit.toml names no default_target."
            raise ConfigError(f"{cause} {nearest(name or '', self.targets)}")
        return self.targets[name]

    def private(self, *parts: str) -> Path:
        """A folder under .kit/, which only this user can read."""
        # A token that a scratch run renews is the only one that still works, so it must outlast the scratch.
        home = (
            self.root / ".kit" if parts[:1] == ("tokens",) else self.__dict__.get("state", self.root / ".kit")
        )
        if not (home / ".gitignore").exists():
            home.mkdir(mode=0o700, exist_ok=True)
            home.chmod(0o700)
            (home / ".gitignore").write_text("*\n")
        folder = home.joinpath(*parts)
        folder.mkdir(parents=True, exist_ok=True)
        return folder

    def relative(self, file: Path) -> str:
        """A path as messages give it."""
        return (file.relative_to(self.root) if file.is_relative_to(self.root) else file).as_posix()

    def on_scratch(self, folder: Path, target: Target) -> "Project":
        """The project with one target, a DuckDB file in `folder`, where its state and suites are too.
        That target has the name, the parameters and the tokens of `target`."""
        scratch = Target(
            engine="duckdb",
            path=str(folder / "scratch.duckdb"),
            params=target.params,
            token_store=target.token_store,
        )
        scratch.__dict__["name"] = target.name
        settings = msgspec.structs.replace(self.settings, default_target=target.name)
        copy = msgspec.structs.replace(self, targets={target.name: scratch}, settings=settings)
        copy.__dict__.update(root=self.root, state=folder / ".kit", suites=folder / "expectations")
        return copy

    def notebook(self, stage: str) -> Path | None:
        """The file that a stage runs: a notebook or a SQL model."""
        if named := self.stages.get(stage, StageSettings()).notebook:
            files = [self.root / named, self.root / "notebooks" / named]
        else:
            files = [self.root / "notebooks" / f"{stage}{suffix}" for suffix in STAGE_SUFFIXES]
        return next((file for file in files if file.is_file()), None)

    def env_files(self, target: Target) -> dict[str, str]:
        """What .env and .env.<target> hold; the latter wins."""
        from dotenv import dotenv_values

        return {
            name: value
            for file in (".env", f".env.{target.name}")
            for name, value in dotenv_values(
                self.root / file, interpolate=False, encoding="utf-8-sig"
            ).items()
            if value
        }

    def secret(self, name: str, target: Target) -> Secret:
        value = os.environ.get(name) or self.env_files(target).get(name)
        if not value:
            raise ConfigError(
                f"The secret {name} is not in the environment, .env.{target.name} or .env.",
                next_step=f"Add a line {name}=... to {self.root / '.env'}.",
                summary=f"The secret {name} is not in the environment or the .env files.",
            )
        return Secret(value, name)

    def reveal(self, setting: Any, target: Target) -> Any:
        """A user's setting in the clear, with what `kit.secret` gave looked up again for this target."""
        return reveal(setting, lambda name: self.secret(name, target).reveal() if name in _asked else None)

    def expand(self, setting: Any, target: Target) -> Any:
        """A setting with each ${NAME} replaced by that secret."""
        if not isinstance(setting, str):
            return map_inside(lambda part: self.expand(part, target), setting)
        return re.sub(r"\$\{(\w+)\}", lambda found: self.secret(found[1], target).reveal(), setting)


_in_use: ContextVar[Project | None] = ContextVar("project", default=None)


@contextmanager
def using(project: Project) -> Iterator[None]:
    """Make `load_project()` give this project, whatever the working folder."""
    token = _in_use.set(project)
    try:
        yield
    finally:
        _in_use.reset(token)


def load_project(start: Path | None = None) -> Project:
    if start is None and (project := _in_use.get()):
        return project
    root = find_root(start)
    if root is None:
        raise ConfigError(
            f"There is no kit.toml in {start or Path.cwd()} or any folder above it.",
            next_step="Change to a project's folder, or make one with `kit init DIR`.",
        )
    file = root / "kit.toml"
    try:
        written = tomllib.loads(file.read_text(encoding="utf-8-sig"))
        _refuse_unknown(written, inspect.type_info(Project), ())
        project = msgspec.convert(written, Project)
    except (ValueError, msgspec.ValidationError) as error:
        raise ConfigError(f"{file} is not valid: {error}", next_step="Correct the file.") from None
    project.__dict__["root"] = root
    for name, target in project.targets.items():
        target.__dict__["name"] = name
        for layer in target.layers.keys() - set(project.layers):
            raise ConfigError(f"[targets.{name}] names no layer {layer!r}. {nearest(layer, project.layers)}")
        if target.engine == "snowflake" and not target.database:
            raise ConfigError(f'[targets.{name}] in {file} needs a line database = "...".')
    return project


def _refuse_unknown(written: Any, shape: inspect.Type, path: tuple[str, ...]) -> None:
    if not isinstance(written, dict):
        return
    if isinstance(shape, inspect.DictType):
        for key, value in written.items():
            _refuse_unknown(value, shape.value_type, (*path, key))
    elif isinstance(shape, inspect.StructType):
        fields = {field.encode_name: field.type for field in shape.fields}
        for key, value in written.items():
            if key not in fields:
                raise ValueError(f"unknown setting {'.'.join((*path, key))}. {nearest(key, fields)}")
            _refuse_unknown(value, fields[key], (*path, key))


_chosen: dict[Path, str] = {}
_asked: set[str] = set()  # the secrets that came from a target's files


def choose_target(project: Project, target: Target) -> None:
    """Make `kit.secret` and previews follow the target of the newest stage."""
    _chosen[project.root] = target.name


def current() -> tuple[Project, Target]:
    project = load_project()
    return project, project.target(_chosen.get(project.root))


def secret(name: str) -> Secret:
    """A secret from the environment, else .env.<target>, else .env. It prints masked.

    A source that is given it sends the value of the target that is being loaded.

    Args:
        name: The variable's name.

    Example:
        api = kit.api("https://api.example.com", kit.auth.bearer(kit.secret("SHOP_TOKEN")))
    """
    if os.environ.get(name):
        return Secret(os.environ[name], name)
    project, target = current()
    _asked.add(name)
    return project.secret(name, target)
