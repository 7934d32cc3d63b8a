"""Serves the shadow's connections: the schedd's for logs and ticket checks, and the others for files."""

from __future__ import annotations

from pybatchd.common.protocol.frames import ProtocolError
from pybatchd.common.protocol.messages.owner_files import ServeJobFiles
from pybatchd.common.protocol.messages.shadow import AppendLog, BundleChecked, DropSpools, Notify, RunChecked
from pybatchd.common.protocol.roles import Role
from pybatchd.daemons.runtime.auth.local_accounts import is_administrator
from pybatchd.daemons.runtime.daemon import Daemon
from pybatchd.daemons.runtime.net.link import Link
from pybatchd.daemons.runtime.threads import Threads
from pybatchd.daemons.shadow.notifier import Notifier
from pybatchd.daemons.shadow.owner_files import serve_owner
from pybatchd.daemons.shadow.schedd_link import ScheddLink
from pybatchd.daemons.shadow.spool.folders import SpoolFolders
from pybatchd.daemons.shadow.transfer.draft_record import DraftRecordFile
from pybatchd.daemons.shadow.transfer.server import TransferServer
from pybatchd.daemons.shadow.userlog.journal import LogJournal
from pybatchd.daemons.shadow.userlog.writers import UserLogs


async def serve(daemon: Daemon) -> None:
    schedd = ScheddLink()
    spools = SpoolFolders(daemon.home, daemon.home.owner, schedd.send, daemon.nursery)
    logs = UserLogs(
        LogJournal(daemon.home.worker_folder / "shadow.journal"), spools, schedd.send, daemon.nursery
    )
    drafts = DraftRecordFile(daemon.home.worker_folder / "shadow.drafts")
    daemon.nursery.start_soon(drafts.delete_left_over, Threads(1))
    transfers = TransferServer(daemon.config, schedd, spools, logs, drafts)
    daemon.on_reconfig = transfers.configure
    readers = Threads(2)
    notifier = Notifier(lambda: daemon.config, schedd.send)
    daemon.nursery.start_soon(notifier.deliver_for_ever)

    async def serve_schedd(link: Link) -> None:
        schedd.replace(link)
        logs.resend_troubles()
        daemon.nursery.start_soon(spools.announce_all)
        while True:
            for message in await link.receive_batch():
                if isinstance(message, AppendLog):
                    logs.append(message)
                elif isinstance(message, RunChecked | BundleChecked):
                    schedd.on_checked(message)
                elif isinstance(message, DropSpools):
                    transfers.abort(set(message.jobs))
                    spools.drop(message.jobs)
                elif isinstance(message, Notify):
                    notifier.add(message)
                else:
                    raise ProtocolError(f"the shadow does not take {type(message).__name__}")

    async def session(link: Link) -> None:
        if link.peer.role is Role.SCHEDD:
            await serve_schedd(link)
        elif link.peer.name == ServeJobFiles.__name__ and is_administrator(daemon.home, link.peer):
            await serve_owner(link, spools, readers)
        else:
            await transfers.serve(link)

    daemon.listen(session)
    await transfers.send_heartbeats()
