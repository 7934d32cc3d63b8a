"""Runs parsers, confined: `python -m fuzz.worker SCRATCH TARGET... [-- LIBFUZZER_FLAG...]`.

Without flags it runs each target on its seeds, and needs no atheris.
"""

import contextlib
import importlib
import pkgutil
import resource
import sys

_PARSERS = ("classad", "config", "dag", "job", "macros", "submit", "userlog")


def load_parsers(instrumented):
    """Import all parsers at once, since atheris instruments only the modules that load inside its block."""
    block = contextlib.nullcontext()
    if instrumented:
        import atheris

        block = atheris.instrument_imports(include=["pybatchd"], enable_loader_override=False)
    with block:
        for name in _PARSERS:
            package = importlib.import_module(f"pybatchd.common.{name}")
            for module in pkgutil.walk_packages(package.__path__, f"{package.__name__}."):
                importlib.import_module(module.name)
        return importlib.import_module("fuzz.targets")


def main(scratch, *arguments):
    names, flags = list(arguments), []
    if "--" in names:
        names, flags = names[: names.index("--")], names[names.index("--") + 1 :]
    targets = load_parsers(instrumented=bool(flags))
    from fuzz.confinement import MAX_MEMORY_MB, Confinement
    from fuzz.samples import seeds

    inputs = [(name, seed) for name in names for seed in seeds(name)]
    confinement = Confinement(scratch)
    targets.prepare()

    def run(name, data):
        with confinement.applied():
            targets.TARGETS[name](data)

    if flags:
        import atheris

        atheris.Setup(
            [sys.argv[0], f"-rss_limit_mb={MAX_MEMORY_MB}", *flags], lambda data: run(names[0], data)
        )
        atheris.Fuzz()
    resource.setrlimit(resource.RLIMIT_DATA, (MAX_MEMORY_MB << 20,) * 2)
    for name, seed in inputs:
        print(name, seed[:80], flush=True)
        run(name, seed)


if __name__ == "__main__":
    main(*sys.argv[1:])
