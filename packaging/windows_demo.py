"""The demo, in the Windows environment that runs this file."""

import sys
from pathlib import Path

from demo import run_demo
from environments import ROOT, Environment

if __name__ == "__main__":
    environment = Environment("windows")
    environment.python = Path(sys.executable)
    environment.scripts = environment.python.parent
    sys.exit(run_demo(environment, ROOT / "build" / "windows-demo"))
