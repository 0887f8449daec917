"""Exporters write `Where(IsNaN(p), 0, p)` after a softmax, so that a row with no key gives zeros.

As it stands, that would keep the softmax apart from the product after it. Here the three nodes become one.
"""

import onnx

GUARDED_SOFTMAX = "pysuper.GuardedSoftmax"


def merge_softmax_guards(nodes: list[onnx.NodeProto]) -> list[onnx.NodeProto]:
    """The new node takes the scores, the stand-in for NaN, and each term of the scores that could be -inf."""
    makers = {name: node for node in nodes for name in node.output}

    def maker(name: str, kind: str) -> onnx.NodeProto | None:
        node = makers.get(name)
        return node if node and node.op_type == kind and node.input else None

    def unbounded_terms(name: str) -> list[str]:
        terms = add.input if (add := maker(name, "Add")) else [name]
        return [each for each in terms if not maker(each, "MatMul")]

    def merged(node: onnx.NodeProto) -> onnx.NodeProto:
        if node.op_type != "Where" or len(node.input) != 3:
            return node
        condition, fill, weights = node.input
        test, softmax = maker(condition, "IsNaN"), maker(weights, "Softmax")
        if not (test and softmax and test.input[0] == weights):
            return node
        scores, (domain, kind) = softmax.input[0], GUARDED_SOFTMAX.split(".")
        inputs = [scores, fill, *unbounded_terms(scores)]
        return onnx.NodeProto(
            op_type=kind,
            domain=domain,
            name=softmax.name,
            input=inputs,
            output=node.output,
            attribute=softmax.attribute,
        )

    return list(map(merged, nodes))
