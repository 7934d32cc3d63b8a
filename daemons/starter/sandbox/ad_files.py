"""The texts of .job.ad and .machine.ad, the files in which a job reads its own ad and its slot's."""

from __future__ import annotations

from pybatchd.common.classad import ClassAd
from pybatchd.common.classad.formats import format_attribute, format_long
from pybatchd.common.classad.printer import print_name
from pybatchd.daemons.starter.plan.environment import JOB_AD, MACHINE_AD
from pybatchd.daemons.starter.run_spec import RunSpec


def ad_texts(spec: RunSpec) -> dict[str, str]:
    """Map the names of the two files to their contents. What a kind of job shares is formatted once."""
    own = spec.job.stored
    if JOB_AD not in spec.cache:
        shared = ClassAd(spec.job.parent.flat() if spec.job.parent else None)
        for name in own:
            shared.pop(name)
        machine = spec.machine_ad or ("" if spec.slot is None else format_long(spec.slot))
        spec.cache[JOB_AD] = format_long(shared), machine, [print_name(name) for name in own]
    shared_text, machine, names = spec.cache[JOB_AD]
    lines = [
        f"{name} = {value if type(value) is int else format_attribute(value)}\n"
        for name, value in zip(names, own.values(), strict=True)
    ]
    return {JOB_AD: shared_text + "".join(lines), MACHINE_AD: machine}
