"""Files into and out of a sandbox."""

from ..user import EVICTED

SANDBOX = "should_transfer_files = YES\nexecutable = job.sh\noutput = out\nerror = err\n"
LIST_DATA = "find . -name '*.txt' | sort"


def _write_inputs(user):
    for name in ("top.txt", "deep/er/one.txt", "whole/two.txt", "whole/sub/three.txt", "contents/four.txt"):
        user.write(name, f"{name}\n")


def input_lists_and_folders(user):
    _write_inputs(user)
    user.script("job.sh", LIST_DATA)
    user.submit("job", SANDBOX + "transfer_input_files = top.txt, deep/er/one.txt, whole, contents/")


def relative_paths_preserved(user):
    _write_inputs(user)
    user.script("job.sh", f"{LIST_DATA}; mkdir -p made/here; echo new > made/here/result")
    user.submit(
        "job",
        SANDBOX
        + "preserve_relative_paths = true\n"
        + "transfer_input_files = deep/er/one.txt, whole/sub\ntransfer_output_files = made/here/result",
    )


def new_and_changed_files_come_back(user):
    user.write("in/changed", "old\n")
    user.write("in/same", "old\n")
    user.script("job.sh", "echo more >> changed; echo new > new; echo dot > .dot; mkdir d; echo no > d/left")
    user.submit("job", SANDBOX + "transfer_input_files = in/changed, in/same")


def output_lists_and_folders(user):
    user.script(
        "job.sh",
        """
        mkdir -p whole/sub contents deep empty
        for name in listed unlisted whole/a whole/sub/b contents/c deep/d; do echo $name > $name; done
        """,
    )
    user.submit("job", SANDBOX + "transfer_output_files = listed, whole, contents/, deep/d, empty")


def output_remaps(user):
    user.write("results/keep")
    user.script("job.sh", "mkdir d; for name in a b c d/e; do echo $name > $name; done")
    remaps = f"a = renamed; b = results/b.$(Process); c = {user.folder}/results/absolute; d = results/folder"
    user.submit("job", SANDBOX + f'transfer_output_files = a, b, c, d\ntransfer_output_remaps = "{remaps}"')


def streamed_output(user):
    user.write("words", "early\n")
    user.script("job.sh", "cat; echo complaint >&2; while [ ! -e $1/go ]; do sleep 0.3; done; echo late")
    lines = f"arguments = {user.folder}\ninput = words\nstream_output = true\nstream_error = true"
    user.submit("job", SANDBOX + lines)
    user.wait_for_lines("out")
    user.write("go")


def missing_output(user):
    user.script("job.sh", "echo said; echo a > first; echo c > last")
    user.remove_when_held(user.submit("job", SANDBOX + "transfer_output_files = first, absent, last"))


def missing_input(user):
    user.script("job.sh", "true")
    user.write("data")
    job = user.submit("job", SANDBOX + "transfer_input_files = data\nhold = true")
    (user.folder / "data").unlink()
    user.call("release", job)
    user.remove_when_held(job)


def input_missing_at_submit(user):
    user.write("job.sub", "executable = /bin/true\ntransfer_input_files = absent\nhold = true\nqueue\n")
    user.run("submit", "job.sub")
    user.call("rm", "-constraint", f'Iwd == "{user.folder}"')


def output_only_on_success(user):
    user.script("job.sh", "echo said; echo half > result; exit 1")
    lines = "when_to_transfer_output = ON_SUCCESS\nsuccess_exit_code = 0\nmax_retries = 0\n"
    user.submit("job", SANDBOX + lines + "transfer_output_files = result")


def checkpoint_by_exit_code(user):
    user.script("job.sh", "echo step >> state; echo ran; [ $(wc -l < state) = 3 ] || exit 85")
    user.submit("job", SANDBOX + "checkpoint_exit_code = 85\ntransfer_checkpoint_files = state")


def files_kept_on_eviction(user):
    user.script(
        "job.sh",
        """
        [ -e state ] && { cat state; exit 0; }
        trap 'echo saved > state; exit 1' TERM
        echo started >> $1/starts
        while :; do sleep 0.3; done
        """,
    )
    job = user.submit(
        "job", SANDBOX + f"arguments = {user.folder}\nwhen_to_transfer_output = ON_EXIT_OR_EVICT"
    )
    user.wait_for_start(job)
    user.vacate(job)
    user.wait_for_event(job, EVICTED)
