"""The internals of other libraries that the adapters rest on."""

import atexit
import inspect
import subprocess
import sys


def arguments(function):
    return set(inspect.signature(function).parameters)


def test_papermill_has_what_its_adapter_uses():
    from kit.runs.notebooks import papermill_adapter as adapter

    for ours in (adapter._Manager, adapter._Engine, adapter._Client):
        overrides = {name for name in vars(ours) if not name.startswith("_") and name != "enter"}
        assert overrides <= set(dir(ours.__base__))
    assert {"nb", "progress_bar"} <= arguments(adapter.NotebookExecutionManager)
    assert {"cell", "cell_index"} <= arguments(adapter.NotebookExecutionManager.cell_start)
    assert {"nb_man", "km"} <= arguments(adapter.PapermillNotebookClient.__init__)
    assert adapter.papermill_engines.get_engine("kit") is adapter._Engine


def test_the_command_loads_papermill_without_its_cloud_storage():
    code = "import sys, kit.cli, kit.runs.notebooks.papermill_adapter; print({'boto3', 'azure'} & {*sys.modules})"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"


def test_ipykernel_has_what_its_adapter_uses():
    from kit.runs.notebooks.ipykernel_adapter import IPKernelApp

    assert {"transport", "ip", "f"} <= set(IPKernelApp.aliases.default())
    assert "atexit.register(self.close)" in inspect.getsource(IPKernelApp)
    assert callable(atexit._run_exitfuncs)
