"""Which values a run treats as secrets."""

import os
import re

from kit.project.config import Project, Target
from kit.project.credentials import register_credentials
from kit.project.secrets import register

_SETTING_NAME = re.compile(
    r"^KIT_|(^|_)(env|mode|level|region|host|port|user|username|account|role|database|db|schema|warehouse"
    r"|bucket|dir|path|file|tz|timezone|date|start|end|name|base_url)$",
    re.I,
)


def note_surroundings(project: Project, target: Target) -> None:
    """Register what a cell could print without ever asking `kit.secret` for it."""
    for name, value in os.environ.items():
        if len(value) >= 8 and name not in ("PWD", "OLDPWD"):
            register_credentials({name: value})
    for name, value in project.env_files(target).items():
        register_credentials({name: value})
        # Masking a harmless setting such as DEBUG=true or REGION=eu-west-1 would garble every log.
        is_setting = _SETTING_NAME.search(name) and re.fullmatch(r"[\w./:-]+", value)
        if len(value) >= 6 and not is_setting and not re.fullmatch(r"[\d.:-]{,10}", value):
            register(value)
