"""`pymaster completion`: a shell's completion script, made from the commands' flag tables."""

from __future__ import annotations

import re
import shlex
from collections.abc import Callable
from typing import NamedTuple

from pybatchd.commands.catalogue import all_commands
from pybatchd.common.base.errors import UserError
from pybatchd.terminal.cli import Arguments, Command

COMMAND = Command(
    "pymaster completion",
    "bash | zsh | powershell",
    "Print a script that makes the shell complete the flags and actions of all our commands.\n\n"
    "  bash        for ~/.bashrc\n"
    "  zsh         for ~/.zshrc, after compinit\n"
    "  powershell  for $PROFILE",
    "pymaster completion bash > ~/.pybatchd.bash && echo '. ~/.pybatchd.bash' >> ~/.bashrc",
)

# An action, as a command's summary lists it: `  pause, resume  keep jobs off this machine`.
_ACTION_LINE = re.compile(r"^  ([a-z][a-z-]*(?:, [a-z][a-z-]*)*)  +(\S.*)$", re.MULTILINE)

_BASH = """\
_pybatchd_words() {
    case $1 in
@CASES@
        *) return 1 ;;
    esac
}
_pybatchd() {
    local program=${1##*/} word=$2 flags actions place=1 each
    COMPREPLY=()
    for each in "${COMP_WORDS[@]:1:COMP_CWORD-1}"; do
        [[ $each == -- ]] && return 0
    done
    if ((COMP_CWORD > 1)) && _pybatchd_words "$program ${COMP_WORDS[1]}"; then
        place=2
    else
        _pybatchd_words "$program"
    fi
    case $word in
        --*) COMPREPLY=($(compgen -P -- -W "$flags" -- "${word#--}")) ;;
        -*) COMPREPLY=($(compgen -P - -W "$flags" -- "${word#-}")) ;;
        *) ((COMP_CWORD == place)) && COMPREPLY=($(compgen -W "$actions" -- "$word")) ;;
    esac
    return 0
}
complete -o default -F _pybatchd @PROGRAMS@"""

_ZSH = """\
_pybatchd_words() {
    case $1 in
@CASES@
        *) return 1 ;;
    esac
}
_pybatchd() {
    local -a flags actions
    local program=${words[1]:t} place=3 dashes=-
    if ((CURRENT < 3)) || ! _pybatchd_words "$program $words[2]"; then
        place=2
        _pybatchd_words $program
    fi
    if (( ${words[(i)--]} < CURRENT )); then
        _files
    elif [[ $PREFIX == -* ]]; then
        [[ $PREFIX == --* ]] && dashes=--
        flags=("${(@)flags/#/$dashes}")
        _describe flag flags
    elif ((CURRENT == place && $#actions)); then
        _describe action actions
    else
        _files
    fi
}
compdef _pybatchd @PROGRAMS@"""

_POWERSHELL = """\
Register-ArgumentCompleter -Native -CommandName ('@PROGRAMS@' -split ' ') -ScriptBlock {
    param($word, $command, $cursor)
    $tables = @{
@CASES@
    }
    $before = @($command.CommandElements | Where-Object { $_.Extent.EndOffset -lt $cursor } |
        ForEach-Object { $_.Extent.Text })
    if ($before -contains '--') { return }
    $program = [IO.Path]::GetFileNameWithoutExtension($before[0])
    $table, $place = $tables["$program $($before[1])"], 2
    if (-not $table) { $table, $place = $tables[$program], 1 }
    $dashes = if ($word -like '--*') { '--' } elseif ($word -like '-*') { '-' } else { '' }
    $choices = if ($dashes) { $table.Flags } elseif ($before.Count -eq $place) { $table.Actions }
    foreach ($choice in $choices) {
        $name, $help = "$dashes$choice" -split ':', 2
        if ($name.StartsWith($word, 'OrdinalIgnoreCase')) {
            [Management.Automation.CompletionResult]::new($name, $name, 'ParameterValue', $help)
        }
    }
}"""


class _Table(NamedTuple):
    """A command's flags and actions, each with its help text."""

    name: str
    flags: dict[str, str]
    actions: dict[str, str]


def _print_script(arguments: Arguments) -> int:
    shell = " ".join(arguments.words).lower()
    if shell not in _SHELLS:
        raise UserError("name one shell.", f"Give one of {', '.join(_SHELLS)}.")
    template, case = _SHELLS[shell]
    commands = all_commands()
    cases = "\n".join(f"        {case(_table(command, commands))}" for command in commands)
    programs = dict.fromkeys(command.name.split()[0] for command in commands)
    print(template.replace("@PROGRAMS@", " ".join(programs)).replace("@CASES@", cases))
    return 0


def _table(command: Command, commands: list[Command]) -> _Table:
    flags = {name: flag.help for flag in command.flags for name in (flag.name, *flag.aliases)}
    actions = {
        each.name.split()[-1]: each.summary.splitlines()[0]
        for each in commands
        if each.name.rpartition(" ")[0] == command.name
    }
    for names, text in _ACTION_LINE.findall(command.summary):
        actions.update(dict.fromkeys(names.split(", "), text))
    return _Table(command.name, flags | {"help": "show the options"}, actions)


def _bash_case(table: _Table) -> str:
    flags, actions = (shlex.quote(" ".join(words)) for words in (table.flags, table.actions))
    return f"{shlex.quote(table.name)}) flags={flags} actions={actions} ;;"


def _zsh_case(table: _Table) -> str:
    flags, actions = (shlex.join(_described(words)) for words in (table.flags, table.actions))
    return f"{shlex.quote(table.name)}) flags=({flags}) actions=({actions}) ;;"


def _powershell_case(table: _Table) -> str:
    flags, actions = (
        ", ".join("'" + each.replace("'", "''") + "'" for each in _described(words))
        for words in (table.flags, table.actions)
    )
    return f"'{table.name}' = @{{ Flags = @({flags}); Actions = @({actions}) }}"


def _described(words: dict[str, str]) -> list[str]:
    return [f"{word}:{text}" for word, text in words.items()]


_SHELLS: dict[str, tuple[str, Callable[[_Table], str]]] = {
    "bash": (_BASH, _bash_case),
    "zsh": (_ZSH, _zsh_case),
    "powershell": (_POWERSHELL, _powershell_case),
}


VERBS = {"completion": (COMMAND, _print_script)}
