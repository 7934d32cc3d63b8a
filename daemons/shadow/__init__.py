"""The shadow, which does everything that touches one owner's files on the submit host.

It runs under the owner's account, so the schedd never opens a user's path and never waits for a user's disk.
It has no core, because it decides nothing about jobs. It has three independent tasks:
- `userlog/` appends the events that the schedd sends. The schedd keeps each event until the shadow reports it
  synced, and sends it again after either restarts. The shadow looks for a repeated event in the log before it
  writes it, so each event appears exactly once.
- `transfer/` sends inputs and receives outputs. Every request carries a ticket, which the schedd checks.
  Outputs are written as drafts, the schedd is asked whether the run is still current, and only then are the
  drafts renamed. So a run that was given up does not replace a later run's outputs.
- `spool/` keeps checkpoints and spooled files, and deletes those of jobs that have left the queue.

The shadow can be killed at any moment. It stores only where it wrote in each log and where it keeps drafts,
and its peers repeat whatever it had not acknowledged. Every call on a user's path runs in a thread that can
be abandoned, so a hung mount delays only the jobs that use it.
"""
