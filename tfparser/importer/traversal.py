"""Tensor names and graph traversal. The canonical name of a node's output 0 is the node's name."""

from collections import defaultdict
from collections.abc import Collection, Container, Iterable, Iterator, Mapping, Sequence

from ..formats.nodes import Node
from ..network.graph.ir import Origin
from ..network.support.errors import Error

type Nodes = Mapping[str, Node]


def canonicalize_name(tensor: str) -> str:
    return tensor.removesuffix(":0")


def get_node_name(tensor: str) -> str:
    return tensor.partition(":")[0]


def get_output_index(tensor: str) -> int:
    index = tensor.partition(":")[2] or "0"
    if not (index.isascii() and index.isdecimal() and len(index) < 10):
        raise Error(f"{tensor!r} is not the name of a tensor, which is a node's name, a colon and a number")
    return int(index)


def format_tensor_name(node: str, index: int) -> str:
    return f"{node}:{index}" if index else node


def get_proxy_name(name: str) -> str:
    """Return the name of the NoOp that waits for the side effects upstream of the node `name`."""
    return f"^{name}/effects"


def create_node_error(node: Node, message: str) -> Error:
    return Origin(node.name, node.op).annotate_error(Error(message))


def create_missing_output_error(node: Node, count: int, index: int) -> Error:
    return create_node_error(node, f"it has {count} output{'s' * (count != 1)}, but output {index} is requested")


def index_nodes(nodes: Iterable[Node]) -> dict[str, Node]:
    """Return `nodes` by name, and canonicalize their input names in place."""
    nodes_by_name: dict[str, Node] = {}
    for node in nodes:
        if node.name in nodes_by_name:
            raise Error(f"the graph has two nodes named {node.name!r}")
        if ":" in node.name:
            raise create_node_error(node, "a node's name cannot contain a colon")
        node.inputs = [tensor.removesuffix(":0") for tensor in node.inputs]
        nodes_by_name[node.name] = node
    return nodes_by_name


class GraphCut:
    """A graph in which the tensors `provided` have values, so that their producers are not required."""

    def __init__(self, nodes: Nodes, provided: Collection[str] = ()) -> None:
        self.nodes = nodes
        self.provided = provided
        self._provided_nodes = {
            name for node_name in map(get_node_name, provided) for name in (node_name, get_proxy_name(node_name))
        }

    def get_producers(self, node: Node) -> list[Node]:
        """Return the nodes that must run before `node`."""
        try:
            return self.find_root_nodes(node.inputs, node.controls)
        except KeyError as missing:
            raise create_node_error(node, f"its input {missing.args[0]!r} is not in the graph") from None

    def find_root_nodes(self, tensors: Iterable[str], controls: Sequence[str] = ()) -> list[Node]:
        nodes, provided = self.nodes, self.provided
        roots = [nodes[tensor.partition(":")[0]] for tensor in tensors if tensor not in provided]
        if controls:
            control_nodes = [nodes[name] for name in controls if name not in self._provided_nodes]
            roots += [node for node in control_nodes if not node.op.endswith("Summary")]
        return roots

    def find_required_nodes(self, tensors: Iterable[str], controls: Sequence[str] = ()) -> dict[str, Node]:
        """Return the nodes that `tensors` and `controls` depend on, unordered. The graph may have cycles."""
        required: dict[str, Node] = {}
        pending = self.find_root_nodes(tensors, controls)
        while pending:
            node = pending.pop()
            if node.name not in required:
                required[node.name] = node
                pending += self.get_producers(node)
        return required

    def sort_topologically(self, tensors: Iterable[str], controls: Sequence[str] = ()) -> list[Node]:
        """Return the required nodes in depth-first postorder, which keeps live ranges short."""
        ordered: list[Node] = []
        is_finished: dict[str, bool] = {}
        path: list[Node] = []
        pending: list[Iterator[Node]] = [iter(self.find_root_nodes(tensors, controls))]
        while True:
            for node in pending[-1]:
                if node.name not in is_finished:
                    is_finished[node.name] = False
                    path.append(node)
                    pending.append(iter(self.get_producers(node)))
                    break
                if not is_finished[node.name]:
                    raise _create_cycle_error(node, path)
            else:
                if not path:
                    return ordered
                pending.pop()
                ordered.append(path.pop())
                is_finished[ordered[-1].name] = True


def _create_cycle_error(node: Node, path: Sequence[Node]) -> Error:
    if any(ancestor.op.endswith("NextIteration") for ancestor in path):
        return create_node_error(
            path[0], "it needs a tensor from inside a loop, other than through one of the loop's Exit nodes"
        )
    return create_node_error(node, f"it depends on itself, in a cycle through {path[-1].name!r}")


def find_consumers(nodes: Iterable[Node]) -> dict[str, list[Node]]:
    """Return, by node name, the nodes that have it as a data input or a control input."""
    consumers: dict[str, list[Node]] = defaultdict(list)
    for node in nodes:
        for name in (*node.inputs, *node.controls):
            consumers[get_node_name(name)].append(node)
    return consumers


def find_downstream(
    consumers: Mapping[str, list[Node]], names: Iterable[str], barriers: Container[str] = ()
) -> set[str]:
    """Return `names` and the nodes that depend on them through a path that avoids `barriers`."""
    visited = set(names)
    pending = list(visited)
    while pending:
        for node in consumers.get(pending.pop(), ()):
            if node.name not in visited and node.name not in barriers:
                visited.add(node.name)
                pending.append(node.name)
    return visited


def skip_identities(nodes: Nodes, tensor: str) -> str:
    """Return the tensor that `tensor` forwards through Identity and NextIteration nodes."""
    for _ in nodes:
        node = nodes.get(tensor)
        if node is None or node.op not in ("Identity", "NextIteration") or not node.inputs:
            break
        tensor = node.inputs[0]
    return tensor
