"""Turns the `#SBATCH` lines of a Slurm script into the submit lines that mean the same, for a message."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterator

from pybatchd.common.base.errors import Location, UserError

_DIRECTIVE = re.compile(r"^#SBATCH[ \t]+(.*)", re.M)
_OPTION = re.compile(r"""(?<!\S)(?:--([\w-]+)|-(\w))(?:=|[ \t]*)("[^"]*"|'[^']*'|[^\s-]\S*)?""")
_SHORT = dict(
    pair.split("=")
    for pair in """a=array A=account c=cpus-per-task C=constraint d=dependency D=chdir e=error G=gpus H=hold
    i=input J=job-name n=ntasks N=nodes o=output p=partition t=time w=nodelist""".split()
)
_SAME_VALUE = {
    "account": "accounting_group",
    "chdir": "initialdir",
    "cpus-per-task": "request_cpus",
    "job-name": "batch_name",
    "licenses": "concurrency_limits",
    "mail-user": "notify_user",
    "mem": "request_memory",
    "container-image": "container_image",
}
_FILE_PATTERNS = {"%j": "$(Cluster)", "%A": "$(Cluster)", "%a": "$(Process)", "%x": "$(batch_name)"}
_NOTIFICATIONS = {"ALL": "Always", "BEGIN": "Start", "END": "Complete", "FAIL": "Error", "NONE": "Never"}


def refuse_script(text: str, path: str) -> None:
    """Raise UserError if what was given as a submit file has #SBATCH lines and no queue statement."""
    if _DIRECTIVE.search(text) and not re.search(r"(?im)^[ \t]*queue\b(?!=)", text):
        lines = f"\n    executable = {'SCRIPT' if path.startswith('<') else path}{advice_for(text)}"
        problem = "This is a Slurm script, with #SBATCH lines, and not a submit file."
        raise UserError(problem, f"Submit a file that has these lines:{lines}", Location(path))


def advice_for(script: str, given: Collection[str] = ()) -> str:
    """Return the equivalent submit lines, except for the keywords in `given`. There may be none."""
    options = dict(_options(script))
    lines: dict[str, str] = {}
    unmatched = []
    for option, value in options.items():
        if found := _translate(option, value, options):
            lines.setdefault(*found)
        elif not (option in ("nodes", "ntasks", "ntasks-per-node") and value == "1"):
            unmatched.append(f"--{option}")
    if cap := re.search(r"%(\d+)$", options.get("array", "")):
        lines["max_running"] = cap[1]
    queue = lines.pop("queue", "")
    wanted = [f"{keyword} = {value}" for keyword, value in lines.items() if keyword not in given]
    wanted += [f"queue {queue}"] if queue and "queue" not in given else []
    advice = "".join(f"\n    {line}" for line in wanted)
    if unmatched and (wanted or not lines):
        advice += f"\n  No keyword matches {', '.join(unmatched)}."
    return advice


def _options(script: str) -> Iterator[tuple[str, str]]:
    for line in _DIRECTIVE.findall(script):
        for name, letter, value in _OPTION.findall(re.sub(r"\s#.*", "", line)):
            yield name or _SHORT.get(letter, letter), value.strip("\"'")


def _translate(option: str, value: str, options: dict[str, str]) -> tuple[str, str] | None:
    match option:
        case "cpus-per-task" | "ntasks" | "ntasks-per-node" if value != "1" or option == "cpus-per-task":
            return "request_cpus", str(_cores(options))
        case _ if option in _SAME_VALUE:
            return _SAME_VALUE[option], value
        case "input" | "output" | "error":
            return option, re.sub("%.", lambda found: _FILE_PATTERNS.get(found[0], found[0]), value)
        case "mem-per-cpu" if size := re.fullmatch(r"(\d{1,9})(\D*)", value):
            return "request_memory", f"{int(size[1]) * _cores(options)}{size[2]}"
        case "time" if re.fullmatch(r"(\d+-)?\d+(:\d+){0,2}", value):
            return "allowed_execute_duration", _duration(value)
        case "gres" | "gpus" | "gpus-per-node" | "gpus-per-task" if option != "gres" or "gpu" in value:
            count = value.rpartition(":")[2]
            return "request_gpus", count if count.isdigit() else "1"
        case "tmp":
            return "request_disk", f"{value}M" if value.isdigit() else value
        case "mail-type":
            return "notification", _NOTIFICATIONS.get(value.upper(), "Complete")
        case "export" if value.upper() != "NONE" and "=" not in value:
            return "getenv", "true" if "ALL" in value.split(",") else value
        case "hold":
            return "hold", "true"
        case "nodelist" if re.fullmatch(r"[\w.-]+", value):
            return "requirements", f'Machine == "{value}"'
        case "dependency" if found := re.fullmatch(r"after(ok|any):([\d:]+)", value):
            return "after" if found[1] == "ok" else "after_any", found[2].replace(":", ", ")
        case "array" if span := re.fullmatch(r"(\d{1,9})-(\d{1,9})(%\d+)?", value):
            return "queue", str(int(span[2]) - int(span[1]) + 1)
    return None


def _cores(options: dict[str, str]) -> int:
    tasks = options.get("ntasks") or options.get("ntasks-per-node", "")
    first, second = (
        int(text) if re.fullmatch("[0-9]{1,9}", text) else 1
        for text in (tasks, options.get("cpus-per-task", ""))
    )
    return first * second


def _duration(value: str) -> str:
    """Convert a Slurm time, in which `5` is minutes, `5:30` is minutes and seconds, and hours follow days."""
    days, _, clock = value.rpartition("-")
    parts = clock.split(":")
    if len(parts) == 3:
        return value
    units = "hm" if days else "ms"
    return (f"{days}d" if days else "") + "".join(map(str.__add__, parts, units))
