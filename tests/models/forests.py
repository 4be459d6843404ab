"""A random forest, XGBoost and LightGBM, trained on generated rows with missing values."""

from dataclasses import dataclass
from typing import Any

import lightgbm
import numpy as np
import onnx
import onnxmltools
import shap
import skl2onnx
import xgboost
from onnxmltools.convert.common.data_types import FloatTensorType
from sklearn import ensemble

LIBRARIES = ["random forest", "XGBoost", "LightGBM"]


@dataclass
class Trained:
    estimator: Any
    model: onnx.ModelProto
    unseen: np.ndarray


def add_missing_sides(model, forest):
    """skl2onnx sends every missing value to the right, wherever the forest does."""
    [sides] = (a for a in model.graph.node[0].attribute if a.name.endswith("tracks_true"))
    sides.ints[:] = [int(side) for tree in forest for side in tree.tree_.missing_go_to_left]


def train(library, classes, width=20, count=2000, trees=100):
    """With its library's defaults. A regressor has 0 classes."""
    rng = np.random.default_rng(classes)
    x = rng.normal(size=(count + 2000, width)).astype(np.float32)
    y = x @ (1 / np.arange(1, width + 1)) + x[:, 1] * x[:, 2] + np.sin(2 * x[:, 3])
    y += rng.normal(0, 0.3, len(x))
    x[rng.random(x.shape) < 0.05] = np.nan
    y += np.isnan(x[:, 0])
    if classes:
        y = np.digitize(y, np.quantile(y, np.arange(1, classes) / classes))
    kinds = {
        "random forest": (ensemble.RandomForestRegressor, ensemble.RandomForestClassifier),
        "XGBoost": (xgboost.XGBRegressor, xgboost.XGBClassifier),
        "LightGBM": (lightgbm.LGBMRegressor, lightgbm.LGBMClassifier),
    }
    quiet = {"verbose": -1} if library == "LightGBM" else {}
    estimator = kinds[library][classes > 0](n_estimators=trees, n_jobs=1, random_state=0, **quiet)
    estimator.fit(x[:count], y[:count])
    if library == "random forest":
        model = skl2onnx.to_onnx(estimator, x[:1], target_opset={"": 18, "ai.onnx.ml": 3})
        add_missing_sides(model, estimator)
    else:
        convert = getattr(onnxmltools, f"convert_{library.lower()}")
        model = convert(estimator, initial_types=[("x", FloatTensorType([None, width]))])
    return Trained(estimator, model, x[count:])


def explainer(estimator, background):
    """By itself, shap would take a sample of a background of over 100 rows."""
    masker = shap.maskers.Independent(background, max_samples=len(background))
    return shap.TreeExplainer(estimator, masker, feature_perturbation="interventional")


def by_class(values, classes):
    """shap's values as [..., class]. Of two classes, boosting has only the second's."""
    if classes == 2 and values.ndim == 2:
        return np.stack([-values, values], -1)
    return values if classes else values[..., None]
