"""A script with #SBATCH lines draws a message with the submit lines that mean the same."""

import pytest

from pybatchd.common.base.errors import UserError

SCRIPT = """#!/bin/bash
#SBATCH --job-name=align -N 1
#SBATCH -c4 --mem-per-cpu=2G  # for the index
#SBATCH --time 1-12
#SBATCH -o "out.%A.%a" --gres=gpu:a100:2 --partition=long
#SBATCH --array=1-10
srun ./align
"""
LINES = [
    "batch_name = align",
    "request_cpus = 4",
    "request_memory = 8G",
    "allowed_execute_duration = 1d12h",
    "output = out.$(Cluster).$(Process)",
    "request_gpus = 2",
    "queue 10",
]


def advised_lines(message):
    return [line.strip() for line in message.splitlines() if line.startswith("    ")]


def test_a_slurm_script_given_as_the_submit_file_is_refused_with_the_lines_to_write(desk):
    with pytest.raises(UserError, match="Slurm script") as refusal:
        desk.jobs(SCRIPT)
    assert advised_lines(refusal.value.remedy) == ["executable = job.sub", *LINES]
    assert refusal.value.remedy.endswith("No keyword matches --partition.")


def test_a_slurm_script_as_the_executable_draws_a_warning_until_the_advised_lines_are_added(desk):
    desk.write("run.sh", SCRIPT)
    desk.jobs("request_cpus = 4")
    [warning] = desk.warnings
    assert advised_lines(warning) == [line for line in LINES if "request_cpus" not in line]

    jobs = desk.jobs("\n".join(LINES))
    assert (len(jobs), jobs[0]["AllowedExecuteDuration"], desk.warnings) == (10, 36 * 3600, [])


def test_sbatch_lines_in_a_submit_file_draw_a_warning(desk):
    desk.job("#SBATCH -t 30\nqueue")
    assert advised_lines(desk.warnings[0]) == ["allowed_execute_duration = 30m"]
