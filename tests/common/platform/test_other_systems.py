import subprocess
import sys

import pytest


@pytest.mark.parametrize("command", ["pymaster", "pysubmit", "pyq"])
def test_a_command_on_macos_says_that_it_is_not_supported(command):
    program = f"import sys; sys.platform = 'darwin'; from pybatchd.commands.{command} import main; main()"
    result = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, check=False)
    assert result.returncode == 1
    assert result.stderr.startswith("pybatchd runs on Linux and Windows, and this is macOS.")
