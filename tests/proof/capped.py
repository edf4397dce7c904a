"""A load in a process of its own, which the system ends if it takes too much."""

import os
import resource

import psutil

import kit
from tests.proof.runs import forks


def load_under_caps(root, source, url="", memory=1024, disk=4096, seconds=10, table="raw.t"):
    """`source` is Python text. The caps: megabytes of memory beyond the imports and in one file; CPU time."""
    answer, sender = forks().Pipe(duplex=False)
    given = (root, source, url, memory, disk, seconds, table, sender)
    process = forks().Process(target=_load, args=given, daemon=True)
    process.start()
    sender.close()
    try:
        return answer.recv() if answer.poll(300) else "it hangs"
    except EOFError:
        return "killed at a cap"
    finally:
        process.kill()
        process.join()


def _load(root, source, url, memory, disk, seconds, table, answer):
    os.chdir(root)
    resource.setrlimit(resource.RLIMIT_DATA, (psutil.Process().memory_info().data + memory * 2**20,) * 2)
    resource.setrlimit(resource.RLIMIT_FSIZE, (disk * 2**20,) * 2)
    resource.setrlimit(resource.RLIMIT_CPU, (seconds, seconds))
    try:
        stage = kit.stage("raw/t")
        stage.load(table, eval(source, {"kit": kit, "url": url, "api": url and kit.api(url)}))
        stage.publish()
        answer.send("published")
    except Exception as error:
        answer.send(f"{type(error).__name__}: {error}")
