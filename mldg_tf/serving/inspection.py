"""Refusing a SavedModel whose graph does more than compute. TensorFlow would run it unasked."""

import re
from pathlib import Path

from tensorflow.core.protobuf import saved_model_pb2

from mldg_tf.errors import UserError, listing

_REACHES_OUT = re.compile(
    "File|Save|Restore|Checkpoint|Dataset|Iterator|Reader|Summary|Debug|Immutable|LoadAndRemap|"
    "Vocab|PyFunc|Rpc|Send|Recv|Collective"
)


def check_only_computes(folder: Path) -> None:
    """Looks through every function that loading or a signature can reach."""
    stored = saved_model_pb2.SavedModel.FromString((folder / "saved_model.pb").read_bytes())
    (graph,) = stored.meta_graphs
    if not graph.HasField("object_graph_def"):  # Loading such a graph runs its own set-up code.
        raise UserError(f"{folder} holds a TensorFlow 1 graph, which mldg_tf did not export.")
    functions = {f.signature.name: f for f in graph.graph_def.library.function}
    waiting, found = list(graph.object_graph_def.concrete_functions), set()
    while waiting:
        name = waiting.pop()
        for node in functions.pop(name).node_def if name in functions else ():
            waiting.append(node.op)  # A function can be called by its name.
            for value in node.attr.values():
                waiting += [value.func.name, *(called.name for called in value.list.func)]
            to_file = node.op == "PrintV2" and node.attr["output_stream"].s.startswith(b"file:")
            if to_file or (_REACHES_OUT.search(node.op) and node.op not in functions):
                found.add(node.op)
    if found:
        raise UserError(
            f"{folder} has operations that reach files, the network or Python, so it was not "
            f"loaded: {listing(sorted(found))}"
        )
