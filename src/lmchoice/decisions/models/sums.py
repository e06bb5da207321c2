"""A sparse sum of products, as one node of a graph. Its gradients are the same node again."""

from typing import Any

import numba
import numpy as np
import pytensor.tensor as pt
from pytensor.gradient import DisconnectedType
from pytensor.graph.basic import Apply
from pytensor.graph.op import Op
from pytensor.link.numba.dispatch.basic import register_funcify_default_op_cache_key


class SumOfProducts(Op):  # type: ignore[misc]
    """out[k[t]] += a[i[t]] * b[j[t]] over all terms t, for `rows` rows of matrices."""

    __props__ = ()

    def make_node(self, *inputs: Any) -> Any:
        return Apply(self, list(map(pt.as_tensor, inputs)), [pt.dmatrix()])

    def perform(self, node: Any, inputs: Any, outputs: Any) -> None:
        a, i, b, j, k, rows = inputs
        outputs[0][0] = np.zeros((rows, a.shape[1]))
        np.add.at(outputs[0][0], k, a[i] * b[j])

    def infer_shape(self, *arguments: Any) -> list[tuple[Any, Any]]:
        node, shapes = arguments[-2:]
        return [(node.inputs[-1], shapes[0][1])]

    def connection_pattern(self, node: Any) -> list[list[bool]]:
        return [[True], [False], [True], [False], [False], [False]]

    def pullback(self, inputs: Any, outputs: Any, gradients: Any) -> list[Any]:
        (a, i, b, j, k, _), (d,), none = inputs, gradients, DisconnectedType()
        d_a, d_b = self(d, k, b, j, i, a.shape[0]), self(d, k, a, i, j, b.shape[0])
        return [d_a, none(), d_b, none(), none(), none()]

    L_op = pullback  # its name before PyTensor 3


@register_funcify_default_op_cache_key(SumOfProducts)  # type: ignore[untyped-decorator]
def _in_numba(op: SumOfProducts, **_: Any) -> Any:
    def sum_of_products(a: Any, i: Any, b: Any, j: Any, k: Any, rows: Any) -> Any:
        columns = a.shape[1]
        out = np.zeros((rows.item(), columns))
        if columns == 1:
            for t in range(len(k)):
                out[k[t], 0] += a[i[t], 0] * b[j[t], 0]
        else:
            for t in range(len(k)):
                for c in range(columns):
                    out[k[t], c] += a[i[t], c] * b[j[t], c]
        return out

    return numba.njit(sum_of_products), 1  # raise the number when this function changes
