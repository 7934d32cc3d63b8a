import shutil
import subprocess

import pytest

from pybatchd.commands.catalogue import all_commands, program_names
from support.terminal import Terminal

# What is typed before the tab, and the whole word that it becomes.
CASES = {
    "pysubmit -batch-n": "-batch-name",
    "pywatch_q 12 --fail": "--fail-fast",
    "pymaster ali": "aliases",
    "pymaster resu": "resume",
    "pymaster pause --f": "--for",
    "pymaster stop --pea": "--peaceful",
    "pymaster completion po": "powershell",
    "pysubmit uniq": "unique.sub",
}
SHELLS = {
    "bash": (["bash", "--norc", "--noprofile"], ""),
    "zsh": (["zsh", "-f"], "autoload -U compinit; compinit -u -D; "),
}


@pytest.mark.parametrize("shell", SHELLS)
def test_the_tab_key_completes_flags_actions_and_files(pool, shell):
    command, preparation = SHELLS[shell]
    if not shutil.which(shell):
        pytest.skip(f"{shell} is not installed")
    pool.write("unique.sub", "")
    pool.write("script", pool.run("pymaster", "completion", shell).stdout)
    pool.environment["HISTFILE"] = str(pool.work / "history")
    with Terminal(pool, *command) as terminal:
        terminal.type(f"{preparation}. ./script; PS1='ready''>'\n")
        terminal.wait_for("ready>")
        for number, (typed, word) in enumerate(CASES.items()):
            # Ctrl-A goes to the start of the line.
            terminal.type(f"{typed}\t\x01echo line $(({number})):\n")
            assert terminal.wait_for(rf"line {number}:(.*)\r\n[\s\S]*ready>")[1].split()[-1] == word


@pytest.mark.optional
@pytest.mark.skipif(not shutil.which("pwsh"), reason="PowerShell is not installed")
def test_powershell_completes_flags_and_actions(pool):
    lines = [f"(TabExpansion2 '{typed}' {len(typed)}).CompletionMatches.CompletionText" for typed in CASES]
    pool.write("unique.sub", "")
    pool.write("try.ps1", "\n".join([pool.run("pymaster", "completion", "powershell").stdout, *lines]))
    quiet = {"POWERSHELL_TELEMETRY_OPTOUT": "1", "POWERSHELL_UPDATECHECK": "Off"}
    command = ["pwsh", "-NoProfile", "-File", "try.ps1"]
    printed = subprocess.check_output(command, cwd=pool.work, env=pool.environment | quiet, text=True)
    assert [word.removeprefix("./") for word in printed.split()] == list(CASES.values())


def test_every_command_has_a_flag_table():
    assert set(program_names()) <= {command.name for command in all_commands()}
