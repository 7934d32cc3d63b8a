"""What each certified role may do, tried against real daemons over TLS."""

import contextlib
import socket
import ssl
import types
import typing
from enum import Enum

import pytest

from pybatchd.common.classad import ClassAd
from pybatchd.common.pool.home import Address, Home
from pybatchd.common.pool.security import certificates
from pybatchd.common.pool.security.local_auth import AccountProof
from pybatchd.common.pool.security.membership import CertificateHolder, SecurityPaths, read_membership
from pybatchd.common.pool.security.tls import member_context
from pybatchd.common.protocol.frames import PROTOCOL_VERSION, encode_frame
from pybatchd.common.protocol.messages.ads import UpdateAds
from pybatchd.common.protocol.messages.claims import AutoclusterDemand, ClaimGranted, Demand, WatchDemand
from pybatchd.common.protocol.messages.queue import OpenSpool
from pybatchd.common.protocol.messages.runs import (
    BundlesHere,
    ForgetBundles,
    JobKind,
    RunEnded,
    RunOutcome,
    RunsEnded,
    StartBundle,
)
from pybatchd.common.protocol.messages.session import Hello, Refusal, Welcome
from pybatchd.common.protocol.records import Record
from pybatchd.common.protocol.rights import allowed_messages
from pybatchd.common.protocol.roles import HostRole, Role
from pybatchd.common.protocol.schema import MESSAGES, ROUTES
from pybatchd.rpc.connect import RefusedError, connect, connect_to_shadow
from support.hosts import Lab, dial_tls, lines
from support.peers import PlayedPeer, dial_as
from support.waiting import PATIENCE_S, wait_until

# Sent after a message, it draws a refusal only if that message was let through.
END_MARK = encode_frame("EndMark", {})


@pytest.fixture(scope="module")
def lab(tmp_path_factory):
    with Lab(tmp_path_factory.mktemp("roles")) as lab:
        lab.start("MAX_CONNECTIONS_PER_ACCOUNT = 20\nQUEUE_SUPER_USERS = chief")
        lab.homes = {
            HostRole.EXECUTE: lab.certify("worker"),
            HostRole.SUBMIT: lab.certify("desk", "--role", "submit", "--domain", "lab.example"),
            HostRole.WORKSTATION: lab.certify("studio", "--role", "workstation", "--user", "ann,chief"),
            HostRole.USER: lab.certify("laptop", "--user", "ann"),
            HostRole.CENTRAL: lab.central.home,
        }
        yield lab


def blank(hint):
    """Return the plainest value of a type."""
    origin = typing.get_origin(hint)
    if origin in (types.UnionType, typing.Union):
        return None
    if origin:
        return origin()
    if issubclass(hint, Enum):
        return next(iter(hint))
    if issubclass(hint, Record):
        return hint(**{name: blank(each) for name, each in typing.get_type_hints(hint).items()})
    return hint()


def call(lab, host_role, role, receiver, **hello):
    address = lab.tls_address("schedd" if receiver in (Role.SCHEDD, Role.SHADOW) else "collector")
    home = lab.homes.get(host_role, lab.central.home)
    to = receiver.value if receiver in (Role.NEGOTIATOR, Role.SHADOW) else ""
    return dial_tls(address, home, role, receiver, with_key=host_role in lab.homes, to=to, **hello)


def refusal_of(peer, kind):
    """Send a message of this kind, and return the Refusal if the peer may not send that kind."""
    with peer:
        peer.socket.sendall(encode_frame(kind, blank(MESSAGES[kind])) + END_MARK)
        with contextlib.suppress(ssl.SSLError):
            while message := peer.receive():
                if isinstance(message, Refusal) and f"may not send {kind}" in message.problem:
                    return message
    return None


def sent_by(role):
    return [kind.__name__ for kind, routes in ROUTES.items() if any(each.sender is role for each in routes)]


def rejected(lab):
    return "\n".join(lines(lab.central, "pystatus", "-rejected", "-af", "Name", "Reason"))


@pytest.mark.parametrize("receiver", [Role.COLLECTOR, Role.NEGOTIATOR, Role.SCHEDD])
@pytest.mark.parametrize("host_role", [each for each in HostRole if each is not HostRole.TICKET])
def test_every_caller_gets_exactly_what_its_rights_allow(lab, host_role, receiver):
    for role in Role:
        granted = allowed_messages(role, receiver, host_role)
        peer, answer = call(lab, host_role, role, receiver)
        peer.socket.close()
        if not granted:
            assert f"may not speak as a {role} to a {receiver}" in answer.problem
            assert "pymaster invite" in answer.remedy
            continue
        assert isinstance(answer, Welcome)
        for kind in [*sent_by(role), "Ping"]:
            refusal = refusal_of(call(lab, host_role, role, receiver)[0], kind)
            assert (refusal is None) == (kind in granted), (role, kind, refusal)


def test_a_ticket_leads_to_a_shadow_and_to_nothing_else(lab):
    lab.central.write("job.sub", "executable = /bin/true\nrequirements = false\nqueue")
    cluster = lab.central.run("pysubmit", "-spool", "-terse", "job.sub").stdout.partition(".")[0]
    with connect(lab.central.home, "schedd") as schedd:
        spool = vars(schedd.ask(OpenSpool(f"{cluster}.0")))
        for role in Role:
            peer, answer = call(lab, HostRole.TICKET, role, Role.SHADOW, **spool)
            peer.socket.close()
            assert isinstance(answer, Welcome) == (role in (Role.STARTER, Role.CLIENT))
        for role in (Role.STARTER, Role.CLIENT):
            for kind in ("Ping", "AppendLog", "RunChecked", "DropSpools"):
                assert refusal_of(call(lab, HostRole.TICKET, role, Role.SHADOW, **spool)[0], kind)
        with pytest.raises(RefusedError, match="a run that has ended"):
            connect_to_shadow(lab.homes[HostRole.USER], spool["run"], "a guess")
    lab.central.run("pyrm", cluster)


def test_an_execute_host_speaks_only_for_itself(lab):
    def slot(name):
        return ClassAd({"MyType": "Machine", "Name": name, "Requirements": False})

    schedd_ad = ClassAd({"MyType": "Scheduler", "Name": "worker", "MyAddress": "<127.0.0.1:1>"})
    collector, _ = call(lab, HostRole.EXECUTE, Role.STARTD, Role.COLLECTOR, name="central")
    with collector:
        collector.send(UpdateAds([slot("slot9@central"), schedd_ad, slot("slot9@worker")], [], 60.0))
        wait_until(lambda: "slot9@worker" in lines(lab.central, "pystatus", "-af", "Name"))
        assert "slot9@central worker may advertise only under its own name" in rejected(lab)
        assert "may not advertise this type" in rejected(lab)

    schedd, _ = call(lab, HostRole.EXECUTE, Role.STARTD, Role.SCHEDD, name="central")
    with schedd:
        schedd.send(BundlesHere([]), ClaimGranted("claim", "match", "ann@lab", "1", slot("slot1@central")))
        assert "another host's slot" in schedd.expect(Refusal).problem


def test_an_execute_host_cannot_end_another_hosts_run(lab):

    cluster = lab.central.submit("executable = /bin/sleep\narguments = 600\nqueue")
    wait_until(lambda: lab.central.job(cluster).get("NumJobStarts"), "the job to start")
    with dial_as(Role.STARTD, lab.central.home, Role.STARTER, "central") as starter:
        (start,) = starter.expect(BundlesHere).starts
    schedd, _ = call(lab, HostRole.EXECUTE, Role.STARTD, Role.SCHEDD, name="central")
    with schedd:
        result = RunEnded(start.runs[0].run, RunOutcome.EXITED, 0.0, exit_code=0)
        schedd.send(BundlesHere([]), RunsEnded(start.bundle, [result]))
        schedd.expect(ForgetBundles)
    assert lab.central.job(cluster)["JobStatus"] == 2
    lab.central.run("pyrm", cluster)


@contextlib.contextmanager
def played_submit_host(lab, host_role=HostRole.SUBMIT):
    """Yield its connection to the collector, and a function that accepts the next call from a given role."""
    home = lab.homes[host_role]
    context = member_context(read_membership(home), SecurityPaths(home), is_server=True)

    def answer(role):
        while True:
            peer = PlayedPeer(context.wrap_socket(listener.accept()[0], server_side=True), role)
            if peer.expect(Hello).role is role:
                peer.send(Welcome(Role.SCHEDD, "central"))
                return peer
            peer.socket.close()

    with socket.create_server(("127.0.0.1", 0)) as listener:
        listener.settimeout(PATIENCE_S)
        address = str(Address(*listener.getsockname()))
        collector, _ = call(
            lab, host_role, Role.SCHEDD, Role.COLLECTOR, name="central", public_address=address
        )
        with collector:
            name = read_membership(home).name
            collector.send(UpdateAds([ClassAd({"MyType": "Scheduler", "Name": name})], [], 60.0))
            yield collector, answer
            collector.send(UpdateAds([], [], 60.0, complete=True))


@pytest.mark.parametrize("receiver", [Role.STARTD, Role.NEGOTIATOR])
def test_a_submit_host_that_is_called_may_answer_only_what_its_rights_allow(lab, receiver):
    granted = allowed_messages(Role.SCHEDD, receiver, HostRole.SUBMIT)
    forbidden = set(sent_by(Role.SCHEDD)) - granted - {"Refusal"}
    with played_submit_host(lab) as (_, answer):
        for kind in sorted(forbidden):
            assert kind in refusal_of(answer(receiver), kind).problem


def test_a_submit_host_speaks_only_for_its_own_schedd_and_domain(lab):
    def submitter(name, schedd):
        return ClassAd({"MyType": "Submitter", "Name": name, "ScheddName": schedd})

    job = ClassAd({"Requirements": True, "RequestCpus": 1, "RequestMemory": 1, "RequestDisk": 1})
    with played_submit_host(lab) as (collector, answer):
        ads = [submitter("bob@lab.example", "central"), submitter("root@central", "desk")]
        collector.send(UpdateAds(ads, [], 60.0))
        with answer(Role.NEGOTIATOR) as negotiator:
            negotiator.expect(WatchDemand)
            negotiator.send(Demand(True, [AutoclusterDemand("1", "eve@central", 1, 0, 1, job)], [], {}))
            wait_until(lambda: "only for users of lab.example, not for eve@central" in rejected(lab))
        assert "bob@lab.example desk may advertise only under its own name" in rejected(lab)
        assert "root@central desk may vouch only for users of lab.example" in rejected(lab)
        with answer(Role.STARTD) as startd:
            startd.send(StartBundle("bundle", [], [], 60.0, True, claim="claim", user="root@central"))
            assert "only for users of lab.example" in startd.expect(Refusal).problem


@pytest.mark.parametrize("account", ["ann", "chief", "bob", "root", ""])
def test_a_workstations_command_has_a_remote_users_rights_only_for_its_ordinary_users(lab, account):
    granted = allowed_messages(
        Role.CLIENT, Role.SCHEDD, HostRole.USER if account == "ann" else HostRole.WORKSTATION
    )
    for kind in sent_by(Role.CLIENT):
        peer, _ = call(lab, HostRole.WORKSTATION, Role.CLIENT, Role.SCHEDD, account=account)
        assert (refusal_of(peer, kind) is None) == (kind in granted), kind


def test_only_a_workstation_can_name_the_account_of_a_command(lab):
    for host_role in (HostRole.SUBMIT, HostRole.EXECUTE):
        assert refusal_of(call(lab, host_role, Role.CLIENT, Role.SCHEDD, account="ann")[0], "Submit")


def test_a_workstation_speaks_only_for_the_users_of_its_invitation(lab):
    def bundle(user, named):
        kinds = [JobKind("1", ClassAd({"Owner": named.partition("@")[0], "User": named}))]
        return StartBundle("bundle", kinds, [], 60.0, True, claim="claim", user=user)

    job = ClassAd({"Requirements": True, "RequestCpus": 1, "RequestMemory": 1, "RequestDisk": 1})
    with played_submit_host(lab, HostRole.WORKSTATION) as (collector, answer):
        ad = ClassAd({"MyType": "Submitter", "Name": "bob@central", "ScheddName": "studio"})
        collector.send(UpdateAds([ad], [], 60.0))
        with answer(Role.NEGOTIATOR) as negotiator:
            negotiator.expect(WatchDemand)
            negotiator.send(Demand(True, [AutoclusterDemand("1", "a.bob@central", 1, 0, 1, job)], [], {}))
            wait_until(lambda: "only for ann@central, chief@central, not for a.bob@central" in rejected(lab))
        assert "bob@central studio may vouch only for ann@central" in rejected(lab)
        forged = [bundle(user, user) for user in ("bob@central", "ann@remote", "ann@studio")]
        for start in (*forged, bundle("ann@central", "bob@central")):
            with answer(Role.STARTD) as startd:
                startd.send(start)
                assert "only for ann@central" in startd.expect(Refusal).problem


def test_a_command_that_is_relayed_back_to_this_host_may_only_read(lab):

    home = lab.central.home
    peer = PlayedPeer(socket.create_connection(home.address("collector")), Role.SCHEDD)
    with AccountProof(home, peer.socket) as proof:
        peer.send(Hello(PROTOCOL_VERSION, Role.CLIENT, proof.nonce, via=str(lab.tls_address("schedd"))))
        peer.expect(Welcome)
    assert refusal_of(peer, "Submit")


def test_only_tls_1_3_with_this_pools_certificates_gets_in(lab, tmp_path):
    old = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    old.check_hostname, old.verify_mode, old.maximum_version = False, ssl.CERT_NONE, ssl.TLSVersion.TLSv1_2
    with (
        socket.create_connection(lab.tls_address("collector")) as raw,
        pytest.raises(ssl.SSLError, match="VERSION"),
    ):
        old.wrap_socket(raw)

    # Another pool's key, with a certificate of that pool in the name of our execute host.
    home, key = Home(tmp_path), certificates.new_key()
    other_pool = certificates.Authority(key, certificates.new_authority(key, 1e9))
    who, request = CertificateHolder("worker", HostRole.EXECUTE, "0"), certificates.signing_request(key)
    SecurityPaths(home).folder.mkdir()
    SecurityPaths(home).key.write_text(key, encoding="ascii")
    SecurityPaths(home).certificate.write_text(other_pool.certify(who, request, 1e9, 2e9), encoding="ascii")
    context = member_context(read_membership(lab.central.home), SecurityPaths(home))
    with context.wrap_socket(socket.create_connection(lab.tls_address("collector"))) as secured:
        secured.settimeout(PATIENCE_S)
        with pytest.raises(ssl.SSLError, match="UNKNOWN_CA"):
            secured.recv(1)


def test_a_frame_over_the_limit_is_refused_from_its_header(lab):
    for host_role, size in ((HostRole.STRANGER, 5000), (HostRole.EXECUTE, 2**21), (HostRole.USER, 2**27)):
        peer, _ = call(lab, host_role, Role.CLIENT, Role.COLLECTOR)
        with peer:
            peer.socket.sendall(size.to_bytes(4))
            assert "over the limit" in peer.expect(Refusal).problem


def test_an_account_at_its_limit_of_connections_locks_out_no_other(lab):
    with contextlib.ExitStack() as held:
        for _ in range(200):
            peer, answer = call(lab, HostRole.USER, Role.CLIENT, Role.SCHEDD)
            held.enter_context(peer)
            if isinstance(answer, Refusal):
                break
        assert "commands of ann: MAX_CONNECTIONS_PER_ACCOUNT is 20" in answer.problem
        lab.central.run("pyq")


def test_a_new_connection_of_a_daemon_replaces_its_stale_ones(lab):
    with contextlib.ExitStack() as held:
        calls = [call(lab, HostRole.EXECUTE, Role.STARTD, Role.SCHEDD) for _ in range(12)]
        for peer, answer in calls:
            held.enter_context(peer)
            assert isinstance(answer, Welcome)
        assert calls[0][0].receive() is None
