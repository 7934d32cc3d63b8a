"""What a system pool decides about owners and callers. None of it needs root."""

import os
import socket

import pytest

from pybatchd.common.config import load_config
from pybatchd.common.platform.linux.accounts import socket_owner
from pybatchd.common.pool.home import Home
from pybatchd.daemons.master.workers import Workers


@pytest.mark.parametrize("has_diagnostics", [True, False])
def test_the_kernel_names_a_caller_only_while_it_holds_its_socket(monkeypatch, has_diagnostics):
    if not has_diagnostics:
        monkeypatch.setattr(socket_owner, "_ask_netlink", lambda *_: None)
    with socket.create_server(("127.0.0.1", 0)) as listener:
        caller = socket.create_connection(listener.getsockname())
        with listener.accept()[0] as callee:
            assert socket_owner.peer_uid(callee) == socket_owner.peer_uid(caller) == os.geteuid()
            caller.close()
            assert socket_owner.peer_uid(callee) is None


def test_the_master_starts_no_worker_for_root_a_system_account_a_path_or_another_program(tmp_path):
    config = load_config(tmp_path, environment={"_CONDOR_UID_DOMAIN": "lab"})
    home = Home(tmp_path)
    home.accounts_file.write_text("pybatchd\n", encoding="utf-8")
    good = {"starter@stranger@lab", "starter@root@elsewhere"}
    bad = ["starter@root@lab", "starter@root@LAB", "starter@nobody@lab", "starter@../../etc@lab", "starter"]
    bad += ["shadow@stranger@lab", "master@stranger@lab", "starter@a\0@lab", f"starter@{'a' * 300}@lab"]
    assert Workers(home).vet("startd", [*good, *bad], config) == good
    assert Workers(home).vet("shadow@stranger@lab", list(good), config) == set()
