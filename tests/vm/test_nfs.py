"""Two hosts with one home folder on a real NFS server. Each has its own name, mount and pids."""

import subprocess

import pytest

# A mount of its own has its own cache and lock state, as another host's has.
SCRIPT = """
set -e
mkdir -p /srv/home /mnt/home
exportfs -o rw,no_root_squash,fsid=1 127.0.0.1:/srv/home
on() {
    unshare --uts --mount --pid --mount-proc --kill-child sh -ec "
        echo $1 >/proc/sys/kernel/hostname
        mount -t nfs -o vers=4,nosharecache 127.0.0.1:/srv/home /mnt/home
        export HOME=/mnt/home; cd; $2"
}
printf '#!/bin/sh\\necho whole >kept;touch /srv/began; until [ -e /srv/go ]; do sleep 1; done;cat kept\\n' \\
    >/srv/home/job.sh
chmod +x /srv/home/job.sh
printf 'executable=job.sh\\nshould_transfer_files=YES\\noutput=out\\nlog=log\\nqueue\\n' >/srv/home/job.sub
on lab1 'pymaster start; pysubmit job.sub; pywait log; pymaster stop' &
until [ -e /srv/began ]; do kill -0 $!; sleep 1; done
on lab2 'pymaster stop; pymaster start; pymaster stop --fast
    export PYBATCHD_HOME=/mnt/home/.local/share/pybatchd; ! pymaster start; ! pymaster stop'
touch /srv/go
wait $!
echo "result: $(cat /srv/home/out), runs: $(grep -c 'Job executing' /srv/home/log)"
"""


@pytest.mark.slow
def test_a_second_host_on_nfs_gets_its_own_pool_and_leaves_the_first_alone():
    # A new server otherwise grants no lock for 90 s.
    subprocess.run("mkdir -p /etc/nfs.conf.d", shell=True, check=True)
    with open("/etc/nfs.conf.d/tests.conf", "w", encoding="ascii") as settings:
        settings.write("[nfsd]\ngrace-time=10\nlease-time=60\n")
    subprocess.run(["systemctl", "restart", "nfs-server"], check=True)
    result = subprocess.run(["bash", "-c", SCRIPT], capture_output=True, text=True, check=False)
    assert result.returncode == 0, result.stdout + result.stderr
    assert "Started the pool in /mnt/home/.local/share/pybatchd-lab2." in result.stdout
    assert result.stderr.count("is running on lab1") == 2
    assert "result: whole, runs: 1" in result.stdout
