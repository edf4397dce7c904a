"""Python imports this as it starts. It brings the saboteur into the processes that run SQL models."""

import sys

if "kit.runs.worker" in sys.orig_argv:
    from tests.proof.sabotage import Saboteur

    Saboteur().follow_models()
