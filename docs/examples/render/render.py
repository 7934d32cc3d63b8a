"""Render one strip of the Mandelbrot set as grey bytes: render.py SCENE STRIP STRIPS."""

import json
import sys
from pathlib import Path


def shade(point: complex, depth: int) -> int:
    z = 0j
    for step in range(depth):
        z = z * z + point
        if abs(z) > 2:
            return int(255 * (step / depth) ** 0.5)
    return 0


def main() -> None:
    scene = json.loads(Path(sys.argv[1]).read_text(encoding="utf-8"))
    strip, strips = int(sys.argv[2]), int(sys.argv[3])
    width, height, centre = scene["width"], scene["height"], complex(*scene["centre"])
    rows = range(strip * height // strips, (strip + 1) * height // strips)
    pixels = bytes(
        shade(centre + complex(x - width / 2, y - height / 2) * scene["span"] / width, scene["depth"])
        for y in rows
        for x in range(width)
    )
    Path(f"strip{strip}.grey").write_bytes(pixels)
    print(f"rendered rows {rows[0]} to {rows[-1]}")


if __name__ == "__main__":
    main()
