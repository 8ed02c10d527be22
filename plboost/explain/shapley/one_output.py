"""For one output, the leaves' products are summed on the way back up: a row costs leaves × depth / 2 steps."""

from plboost.explain.shapley.forest import Forest, Walk, scratch
from plboost.explain.shapley.steps import Edge, edge, fill, follow_path, pick, route
from plboost.runtime.arrays import Array, Bytes, Floats, Ints
from plboost.runtime.kernels import kernel, subkernel
from plboost.trees.ensemble import NO_FEATURE


def add_for_one(forest: Forest, output: int, bins: Array, first: int, columns: Ints, out: Floats) -> None:
    walk = Walk.through(forest)
    _explain(forest, output, bins, first, columns, out, scratch(len(columns), walk.states.shape[1]), walk)


@kernel
def _explain(
    forest: Forest,
    output: int,
    bins: Array,
    first: int,
    columns: Ints,
    out: Floats,
    sums: Floats,
    walk: Walk,
) -> None:
    """`products[depth, side, point]` holds a node's product on the way down, and its leaves' sum on the way up."""
    products, states, path, shares = walk
    nodes, sides, block = path[0], path[1], states.shape[1]
    for start in range(0, bins.shape[1], block):
        rows = min(block, bins.shape[1] - start)
        for feature in range(len(columns)):
            fill(sums[feature, :rows], 0.0)
        for tree in range(len(forest.roots)):
            rule = forest.rules[forest.points[tree], : forest.points[tree]]
            for point in range(len(rule)):
                fill(products[0, 0, point, :rows], 1.0)
            depth, descending = 0 if len(rule) else -1, True
            nodes[0], sides[0] = forest.roots[tree], 0
            while depth >= 0:
                node, state = nodes[depth], states[depth, :rows]
                feature, left = forest.feature[node], forest.left[node]
                ends_left, ends_right = (
                    forest.feature[left] == NO_FEATURE,
                    forest.feature[left + 1] == NO_FEATURE,
                )
                if descending:
                    route(forest, node, bins[feature, start:], state)
                    shares[depth] = follow_path(forest, path, depth, shares, states, state)
                to_left, to_right = forest.share[left], forest.share[left + 1]
                left_value = forest.values[left, output] if ends_left else 1.0
                right_value = forest.values[left + 1, output] if ends_right else 1.0
                for point in range(len(rule)):
                    own, below = products[depth, sides[depth], point], products[depth + 1]
                    a = edge(shares[depth], to_left, left_value, rule[point, 0], rule[point, 1])
                    b = edge(shares[depth], to_right, right_value, rule[point, 0], rule[point, 1])
                    if ends_left and ends_right:
                        _finish(state, a, b, own, sums[feature])
                    elif descending:
                        _descend(state, a, b, own, below[0, point], below[1, point])
                    else:
                        _ascend(state, a, b, own, below[0, point], below[1, point], sums[feature])

                if descending and not (ends_left and ends_right):
                    depth += 1
                    nodes[depth], sides[depth] = left + ends_left, ends_left
                elif depth and sides[depth] == 0 and forest.feature[node + 1] != NO_FEATURE:
                    nodes[depth], sides[depth], descending = node + 1, 1, True
                else:
                    depth, descending = depth - 1, False
        for feature in range(len(columns)):
            total, added = out[columns[feature], first + start :], sums[feature]
            for i in range(rows):
                total[i] += added[i]


@subkernel
def _descend(state: Bytes, a: Edge, b: Edge, own: Floats, left: Floats, right: Floats) -> None:
    for i in range(len(state)):
        product, went = own[i], state[i]
        left[i] = product * pick(went, a.strayed, a.taken, a.not_taken)
        right[i] = product * pick(went, b.strayed, b.not_taken, b.taken)


@subkernel
def _ascend(state: Bytes, a: Edge, b: Edge, own: Floats, left: Floats, right: Floats, sums: Floats) -> None:
    for i in range(len(state)):
        from_left, from_right, went = left[i], right[i], state[i]
        own[i] = from_left + from_right
        credit = from_left * pick(went, 0.0, a.credit_taken, a.credit_not_taken)
        sums[i] += credit + from_right * pick(went, 0.0, b.credit_not_taken, b.credit_taken)


@subkernel
def _finish(state: Bytes, a: Edge, b: Edge, own: Floats, sums: Floats) -> None:
    """Both ways in one pass, at a split whose children are leaves."""
    strayed, left, right = a.strayed + b.strayed, a.taken + b.not_taken, a.not_taken + b.taken
    credit_left = a.taken * a.credit_taken + b.not_taken * b.credit_not_taken
    credit_right = a.not_taken * a.credit_not_taken + b.taken * b.credit_taken
    for i in range(len(state)):
        product, went = own[i], state[i]
        own[i] = product * pick(went, strayed, left, right)
        sums[i] += product * pick(went, 0.0, credit_left, credit_right)
