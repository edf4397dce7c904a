"""The files of the first release, from git's history."""

import subprocess
import tarfile
from io import BytesIO

import pytest

from tests.proof.runs import REPOSITORY

FIRST_RELEASE = "c79b85f"


def released(folder, *paths):
    archive = subprocess.run(["git", "archive", FIRST_RELEASE, *paths], cwd=REPOSITORY, capture_output=True)
    if archive.returncode:
        pytest.skip(f"needs the commit {FIRST_RELEASE}")
    with tarfile.open(fileobj=BytesIO(archive.stdout)) as packed:
        packed.extractall(folder, filter="data")
    return folder
