"""The demo: render a picture in a throw-away pool, with the commands that a user would type."""

from __future__ import annotations

import json
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from environments import ROOT, Environment

STRIPS = 48
_SHADES = " .:-=+*#%@"


def run_demo(environment: Environment, results: Path) -> int:
    shutil.rmtree(results, ignore_errors=True)
    shutil.copytree(ROOT / "docs" / "examples" / "render", results)
    with tempfile.TemporaryDirectory() as home:
        variables = environment.variables(PYBATCHD_HOME=home)

        def type_in(command: str, *arguments: str) -> None:
            print("\n$", command, *arguments, flush=True)
            if subprocess.call([environment.scripts / command, *arguments], cwd=results, env=variables):
                sys.exit(f"The demo failed at {command}.")

        type_in("pymaster", "start")
        try:
            type_in("pystatus")
            type_in("pysubmit", "render.sub", f"python={environment.python}")
            type_in("pyq")
            type_in("pywait", "-wait", "300", "render.log")
            type_in("pyhistory", "-limit", "5")
        finally:
            type_in("pymaster", "stop")
    return _show_picture(results)


def _show_picture(results: Path) -> int:
    scene = json.loads((results / "scene.json").read_text(encoding="utf-8"))
    width, height = scene["width"], scene["height"]
    strips = [results / f"strip{number}.grey" for number in range(STRIPS)]
    pixels = b"".join(strip.read_bytes() for strip in strips if strip.exists())
    if len(pixels) != width * height:
        print(f"Only {len(pixels)} of {width * height} pixels came back. See {results}.", file=sys.stderr)
        return 1
    picture = results / "picture.pgm"
    picture.write_bytes(f"P5 {width} {height} 255\n".encode() + pixels)
    print()
    for y in range(0, height, 20):
        print("".join(_SHADES[pixels[y * width + x] * len(_SHADES) // 256] for x in range(0, width, 9)))
    print(f"\n{STRIPS} jobs rendered {picture}")
    return 0
