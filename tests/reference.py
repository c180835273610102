"""A slow, plain float64 booster: no histograms, no fixed point and no waves. It shares no code with ours."""

import itertools
from dataclasses import dataclass, field

import numpy as np
from scipy.special import expit, softmax


@dataclass
class Node:
    rows: np.ndarray
    depth: int
    value: np.ndarray
    gain: float = 0.0
    goes_right: object = None
    children: list = field(default_factory=list)


@dataclass
class Reference:
    """`X` holds bin numbers, or any values with few distinct ones, and NaN for missing."""

    n_estimators: int = 3
    learning_rate: float = 0.1
    max_depth: int | None = 6
    max_leaves: int | None = None
    grow_policy: str = "depthwise"
    min_child_weight: float = 0.0
    min_samples_leaf: int = 1
    reg_lambda: float = 1.0
    reg_alpha: float = 0.0
    min_split_loss: float = 0.0
    max_delta_step: float = 0.0
    categorical_features: tuple = ()

    def fit(self, X, y, task, weight=None):
        weight = np.ones(len(y)) if weight is None else weight.astype(float)
        target = np.eye(int(y.max()) + 1)[y] if task == "multiclass" else y.astype(float)[:, None]
        mean = np.average(target, axis=0, weights=weight)
        link = {"regression": lambda s: s, "binary": expit, "multiclass": lambda s: softmax(s, axis=1)}[task]
        self.base = mean if task == "regression" else np.log(mean / (1 - mean) if task == "binary" else mean)
        self.trees, scores = [], np.tile(self.base, (len(y), 1))
        for _ in range(self.n_estimators):
            p = link(scores)
            g, h = p - target, np.ones_like(p) if task == "regression" else p * (1 - p)
            self.trees.append(self._grow(X, g * weight[:, None], h * weight[:, None], np.flatnonzero(weight)))
            scores += self.learning_rate * _predict(self.trees[-1], X)
        return self

    def raw_scores(self, X):
        return self.base + self.learning_rate * sum(_predict(tree, X) for tree in self.trees)

    def _grow(self, X, g, h, rows):
        root = self._node(X, g, h, rows, 0)
        leaves = [root]
        while len(leaves) != self.max_leaves and (
            open_leaves := [leaf for leaf in leaves if leaf.goes_right]
        ):
            node = min(open_leaves, key=lambda n: (n.depth * (self.grow_policy == "depthwise"), -n.gain))
            right = node.goes_right(X[node.rows])
            node.children = [self._node(X, g, h, node.rows[side], node.depth + 1) for side in (~right, right)]
            leaves = [leaf for leaf in leaves if leaf is not node] + node.children
        return root

    def _value(self, g, h):
        with np.errstate(all="ignore"):
            value = -np.sign(g) * np.maximum(abs(g) - self.reg_alpha, 0) / (h + self.reg_lambda)
        return np.clip(value, -self.max_delta_step, self.max_delta_step) if self.max_delta_step else value

    def _objective(self, g, h):
        w = self._value(g, h)
        return (g * w + (h + self.reg_lambda) * w * w / 2 + self.reg_alpha * abs(w)).sum(axis=-1)

    def _node(self, X, g, h, rows, depth):
        total_g, total_h = g[rows].sum(axis=0), h[rows].sum(axis=0)
        node = Node(rows, depth, self._value(total_g, total_h), gain=self.min_split_loss)
        sums = np.column_stack([g[rows], h[rows], np.ones(len(rows))])
        for column in range(X.shape[1] if depth != self.max_depth else 0):
            for left, make_rule in self._candidates(X[rows, column], sums, column):
                left_g, left_h, n_left = np.split(left, [g.shape[1], 2 * g.shape[1]], axis=1)
                right_g, right_h, n_left = total_g - left_g, total_h - left_h, n_left[:, 0]
                allowed = np.minimum(n_left, len(rows) - n_left) >= self.min_samples_leaf
                allowed &= np.minimum(left_h.sum(axis=1), right_h.sum(axis=1)) >= self.min_child_weight
                with np.errstate(all="ignore"):
                    after = self._objective(left_g, left_h) + self._objective(right_g, right_h)
                gains = np.where(allowed, 2 * (self._objective(total_g, total_h) - after), 0)
                if gains.max() > node.gain + 1e-9:
                    node.gain, node.goes_right = gains.max(), make_rule(gains.argmax())
        return node

    def _candidates(self, x, sums, column):
        """Yield the left side's sums for some splits, and a maker of the rule for the i-th of them."""
        values, groups = np.unique(x, return_inverse=True)  # NaN comes last
        by_value = np.column_stack([np.bincount(groups, plane) for plane in sums.T])
        if column in self.categorical_features:
            subsets = np.array(list(itertools.product([0, 1], repeat=len(values))))
            yield subsets @ by_value, lambda i: lambda X: ~_among(X[:, column], values[subsets[i] == 1])
            return
        yield by_value.cumsum(axis=0), lambda i: lambda X: ~(X[:, column] <= values[i])
        if np.isnan(values[-1]) and len(values) > 1:
            yield by_value[:-1].cumsum(axis=0) + by_value[-1], lambda i: lambda X: X[:, column] > values[i]


def _among(x, values):
    return np.isin(x, values) | (np.isnan(x) & np.isnan(values).any())


def _predict(node, X):
    if not node.children:
        return np.tile(node.value, (len(X), 1))
    right, out = node.goes_right(X), np.empty((len(X), len(node.value)))
    out[~right], out[right] = _predict(node.children[0], X[~right]), _predict(node.children[1], X[right])
    return out
