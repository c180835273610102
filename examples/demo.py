"""Train on the handwritten digits that ship with scikit-learn, and print the held-out quality."""

from sklearn.datasets import load_digits
from sklearn.metrics import log_loss
from sklearn.model_selection import train_test_split

import tallyboost as tb

X, y = load_digits(return_X_y=True)
X_train, X_test, y_train, y_test = train_test_split(X, y, test_size=0.25, stratify=y, random_state=0)

model = tb.TallyClassifier(verbose=True)
model.fit(X_train, y_train)

print(f"Trained {model.n_estimators_} trees on {len(X_train):,} images, on {model.device_}")
print(f"Held-out accuracy: {model.score(X_test, y_test):.3f}")
print(f"Held-out log loss: {log_loss(y_test, model.predict_proba(X_test)):.3f}")
print(f"Fingerprint, the same on any device: {model.model_.fingerprint()[:16]}")
