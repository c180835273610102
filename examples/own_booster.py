"""A new booster from `grow_tree`: gradient boosting with momentum."""

import numpy as np
from sklearn.datasets import make_friedman1

import tallyboost as tb


def boost(X, y, momentum, n_rounds=30, rate=0.05):
    dataset, trees = tb.Dataset(X), []
    score, velocity = np.full(len(y), y.mean()), np.zeros(len(y))
    for iteration in range(n_rounds):
        velocity = momentum * velocity + (score - y)
        trees.append(tb.grow_tree(dataset, velocity, 1.0, max_depth=4, random_state=iteration))
        score += rate * trees[-1].predict(dataset)
    return lambda rows: y.mean() + rate * sum(tree.predict(rows) for tree in trees)


if __name__ == "__main__":
    X, y = make_friedman1(6000, noise=1, random_state=0)
    for momentum in (0, 0.7):
        predict = boost(X[:4000], y[:4000], momentum)
        print(f"momentum {momentum}: held-out MSE {np.mean((predict(X[4000:]) - y[4000:]) ** 2):.2f}")
