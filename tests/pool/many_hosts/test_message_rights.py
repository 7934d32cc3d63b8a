"""The rights that are derived from the messages, against a table that is written out by hand."""

import itertools

import pytest

from pybatchd.common.protocol.frames import ProtocolError
from pybatchd.common.protocol.rights import Permissions, allowed_messages
from pybatchd.common.protocol.roles import HostRole, Role
from pybatchd.common.protocol.schema import MESSAGES, ROUTES, Request

CONTROL_RUNS = "NodeOrder StartBundle RecallBundle StopRun FreezeRun ForgetBundles LeasesRenewed DialStream"
REPORT_RUNS = "NodeReady BundlesHere RenewLeases RunAnnounced RunStarted RunUpdate RunsEnded"
READ_ADS = (
    "QueryAds QueryRejections QueryHosts LocateCentral"
    " QueryMachines QuerySlots QueryTotals QueryPoolUse LocateDashboard UseLink CheckLogin"
)
OWN_LOGINS = "NewLink ListLogins RevokeLogins"
READ_QUEUE = (
    "QueryDagNodes QueryJobs CountJobs AwaitJobs ExplainJobs"
    " FindBatches GetBatches SummarizeBatch QueryStates QueryRows QueryUsage UseLink CheckLogin"
)
USE_QUEUE = (
    "ReserveClusters Submit CheckJobs ActOnJobs EditJobs OpenSpool SpoolFilled OpenStream OpenJobFiles"
)
QUEUE_REPLIES = (
    "JobPage JobCounts JobsAwaited Explanations ClustersReserved Submitted JobsChecked"
    " DagNodePage Acted SpoolOpened BatchPage BatchSummary StatesPage UsagePage"
    " JobFilesOpened LoginSecret Logins"
)
COLLECTOR_REPLIES = (
    "AdPage Rejections Invalidated Invited GuestsKept AuthorityShown Joined Certificate Members Revoked Done"
    " CentralHost MachineSummaries PoolTotals PoolUse DashboardSite LoginSecret Logins"
)
TO_MEMBERS = "Revocations Handout Certificate CentralHost DoTask"
FROM_MEMBERS = "UpdateAds MemberStatus Revocations HostAnswered"
SHADOW_REPLIES = "Pieces GoAhead StillBusy TransferDamaged StreamAt TransferDone TransferFailed RunUnwanted"
BUNDLE_REPLIES = "BundleInputs BundleDelivered"
INTO_A_JOB = "RunCommand ResizeTerminal ConnectPort HangUp ReadJobFile StreamData MoreWanted"
OUT_OF_A_JOB = "StreamOpened Attached CommandEnded JobFileRead StreamData MoreWanted"

# The sender's host roles, the sender, the receiver, and all that it may send from another host.
BETWEEN_HOSTS = [
    ("execute workstation", "startd", "collector", f"{FROM_MEMBERS} MatchAnswer"),
    (
        "execute workstation central",
        "startd",
        "schedd",
        f"{REPORT_RUNS} ClaimGranted ClaimClosed RunsExcused",
    ),
    ("submit workstation", "schedd", "collector", FROM_MEMBERS),
    ("submit workstation", "schedd", "negotiator", "Demand"),
    ("submit workstation central", "schedd", "startd", f"{CONTROL_RUNS} ReleaseClaim SucceededElsewhere"),
    ("submit workstation central", "schedd", "client", f"{QUEUE_REPLIES} {OUT_OF_A_JOB}"),
    ("submit workstation central", "schedd", "starter", INTO_A_JOB),
    ("ticket", "starter", "schedd", OUT_OF_A_JOB),
    ("ticket", "client", "schedd", "OpenStream"),
    ("submit workstation central", "shadow", "starter", f"{SHADOW_REPLIES} {BUNDLE_REPLIES}"),
    ("submit workstation central", "shadow", "client", f"{SHADOW_REPLIES} {BUNDLE_REPLIES}"),
    ("central", "collector", "startd", f"{TO_MEMBERS} Match Recall Schedds ForwardToStartd"),
    ("central", "collector", "schedd", TO_MEMBERS),
    ("central", "collector", "client", COLLECTOR_REPLIES),
    ("central", "negotiator", "schedd", "WatchDemand UnmatchedReasons"),
    ("central", "negotiator", "client", "Priorities Done"),
    ("execute submit workstation", "client", "collector", READ_ADS),
    ("execute submit workstation user", "client", "negotiator", "QueryPriorities"),
    ("execute submit workstation central", "client", "schedd", READ_QUEUE),
    ("user", "client", "collector", f"{READ_ADS} RenewCertificate {OWN_LOGINS}"),
    ("user", "client", "schedd", f"{READ_QUEUE} {USE_QUEUE} {OWN_LOGINS}"),
    (
        "ticket",
        "starter",
        "shadow",
        "FetchInputs SendOutputs StreamOutput Pieces FetchBundleInputs SendBundleOutputs",
    ),
    ("ticket", "client", "shadow", "FillSpool FetchSpool Pieces"),
    ("stranger", "client", "collector", "ShowAuthority Join"),
]
FOR_ADMINISTRATORS = (
    "Advertise Invalidate Invite ListMembers Revoke ForwardToStartd EditAccount DrainMachine CancelDrain"
    " AskHosts VacateSlots"
)


def test_a_peer_on_another_host_may_send_exactly_these_messages():
    expected = {
        (host_role, sender, receiver): set(names.split())
        for host_roles, sender, receiver, names in BETWEEN_HOSTS
        for host_role in host_roles.split()
    }
    derived = {
        (host_role, sender, receiver): allowed
        for host_role, sender, receiver in itertools.product(HostRole, Role, Role)
        if (allowed := allowed_messages(sender, receiver, host_role))
    }
    assert derived == expected


@pytest.mark.parametrize(("is_administrator", "expected"), [(False, FOR_ADMINISTRATORS), (True, "")])
def test_only_the_administrator_may_change_the_pool(is_administrator, expected):
    refused = set()
    for receiver in Role:
        permissions = Permissions(Role.CLIENT, receiver, None, is_administrator)
        for name in allowed_messages(Role.CLIENT, receiver):
            if permissions.refuse_unless_administrator(object.__new__(MESSAGES[name])):
                refused.add(name)
    assert refused == set(expected.split())


def test_whoever_may_send_a_request_may_be_sent_its_reply():
    for kind, routes in ROUTES.items():
        if issubclass(kind, Request):
            for receiver in (route.receiver for route in routes if route.sender is Role.CLIENT):
                assert kind.reply_type().__name__ in allowed_messages(receiver, Role.CLIENT)


def test_a_message_for_another_daemon_is_refused_even_from_this_host():
    with pytest.raises(ProtocolError, match="a client may not send CountJobs to a collector"):
        Permissions(Role.CLIENT, Role.COLLECTOR).decode("CountJobs", {})
