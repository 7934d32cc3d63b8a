"""A pool's folder with config files in it and nothing running."""

from pybatchd.common.config import load_config


def write_config(home, text, name="site.conf"):
    path = home / "config.d" / name
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text, encoding="utf-8")
    return path


def load_text(home, text, subsystem=None, **environment):
    write_config(home, text)
    return load_config(home, subsystem, environment=environment)
