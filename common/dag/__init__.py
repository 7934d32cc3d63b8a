"""The DAGMan language.

`load_dag` gives the `Dag` that a manager runs (see `model`), `check_dag` reports on one without raising,
`Frontier` says which nodes a finished one sets free, and `rescue` reads and writes rescue files.
"""

from pybatchd.common.dag.graph import Frontier
from pybatchd.common.dag.loading import DagReport, check_dag, load_dag
from pybatchd.common.dag.model import Dag, Node, NodeKind

__all__ = ["Dag", "DagReport", "Frontier", "Node", "NodeKind", "check_dag", "load_dag"]
