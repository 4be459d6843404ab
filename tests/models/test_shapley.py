"""Explained rows against shap, and scikit-learn's pipelines against all coalitions."""

import lightgbm
import numpy as np
import onnxmltools
import pandas as pd
import pytest
import skl2onnx
from onnxmltools.convert.common.data_types import FloatTensorType
from sklearn import ensemble, linear_model, neural_network, preprocessing, svm
from sklearn.compose import ColumnTransformer
from sklearn.decomposition import PCA
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.impute import SimpleImputer
from sklearn.multiclass import OneVsRestClassifier
from sklearn.multioutput import MultiOutputRegressor
from sklearn.pipeline import make_pipeline

from models import forests
from support import ApiError
from support.shapley import assert_exact, attributions_of, explain, field_of

OPSETS = {"": 18, "ai.onnx.ml": 3}
ROWS, BACKGROUND = slice(0, 4), slice(4, 24)


@pytest.fixture
def served(serve, tmp_path):
    def start(model):
        (tmp_path / "model.onnx").write_bytes(model.SerializeToString())
        return serve(tmp_path / "model.onnx")

    return start


@pytest.mark.parametrize("classes", [0, 2, 3])
@pytest.mark.parametrize("library", forests.LIBRARIES)
def test_against_shap(served, library, classes):
    trained = forests.train(library, classes, width=12, count=1000, trees=30)
    rows, background = trained.unseen[:70], trained.unseen[70:220]
    assert np.isnan(rows).any() and np.isnan(background).any()
    explainer = forests.explainer(trained.estimator, background)
    expected = forests.by_class(explainer.shap_values(rows), classes)
    bases = np.ravel(explainer.expected_value)
    if library == "XGBoost" and classes > 2:  # shap gives every class the first one's intercept.
        bases = trained.estimator.predict(background, output_margin=True).mean(axis=0)
    bases = np.concatenate([-bases, bases]) if len(bases) < classes else bases

    reply = explain(served(trained.model), rows, background)
    best = trained.estimator.predict(rows) if classes else np.zeros(len(rows), int)
    if classes:
        assert field_of(reply, "target").tolist() == best.tolist()
    errors = attributions_of(reply) - expected[np.arange(len(rows)), :, best]
    print(f"{library}, {classes} classes: {abs(errors).max():.1e}")
    assert abs(errors).max() < 1e-4
    np.testing.assert_allclose(field_of(reply, "base_value"), bases[best], rtol=0, atol=1e-4)


@pytest.mark.parametrize("objective", ["regression", "poisson"])
def test_lightgbm_with_categories(served, objective):
    rng = np.random.default_rng(0)
    x = np.float32(np.c_[rng.integers(0, 12, (2000, 2)), rng.normal(size=(2000, 2))])
    y = np.isin(x[:, 0], [1, 4, 5, 9]) * (2 + x[:, 1] % 3) + abs(x[:, 2] * x[:, 3])
    booster = lightgbm.LGBMRegressor(
        objective=objective, n_estimators=10, num_leaves=12, n_jobs=1, verbose=-1
    )
    booster.fit(x, y, categorical_feature=[0, 1])
    types = [("x", FloatTensorType([None, 4]))]
    server = served(onnxmltools.convert_lightgbm(booster, initial_types=types))
    reply = explain(server, x[ROWS], x[BACKGROUND])
    assert_exact(reply, lambda x: booster.predict(x, raw_score=True), x[ROWS], x[BACKGROUND])
    np.testing.assert_allclose(field_of(reply, "score"), booster.predict(x[ROWS]), rtol=1e-5)


def people():
    rng, count = np.random.default_rng(0), 400
    numbers = rng.normal(40, 15, (count, 4)).astype(np.float32)
    frame = pd.DataFrame(numbers, columns=["age", "pay", "height", "weight"])
    frame["town"] = rng.choice(["Oslo", "São Paulo", "Lima", "Rome"], count)
    frame["size"] = rng.choice(["S", "M", "L"], count)
    frame["kids"] = rng.integers(0, 4, count)
    worth = numbers.sum(axis=1) / 30 + frame["town"].isin(["Oslo", "Lima"]) * frame["kids"]
    worth += frame["size"] == "M"
    frame.loc[rng.random(count) < 0.2, "pay"] = np.nan
    return frame.astype({"town": object, "size": object}), worth.to_numpy()


def fitted(estimator, classes):
    frame, y = people()
    numbers = make_pipeline(SimpleImputer(), preprocessing.StandardScaler())
    columns = [
        ("towns", preprocessing.OneHotEncoder(drop="first"), ["town", "kids"]),
        ("numbers", numbers, ["pay", "age"]),
        ("sizes", preprocessing.OrdinalEncoder(), ["size"]),
        ("bins", preprocessing.KBinsDiscretizer(4, encode="onehot-dense"), ["height", "weight"]),
        ("ranks", preprocessing.QuantileTransformer(n_quantiles=20), ["age", "weight"]),
    ]
    if classes:
        y = np.digitize(y, np.quantile(y, np.arange(1, classes) / classes))
    elif isinstance(estimator, MultiOutputRegressor):
        y = np.c_[y, 12 - y]
    pipeline = make_pipeline(ColumnTransformer(columns, sparse_threshold=0), estimator)
    return frame, pipeline.fit(frame, y), skl2onnx.to_onnx(pipeline, frame[:1], target_opset=OPSETS)


def margins(pipeline, method, like):
    def predict(x):
        found = getattr(pipeline, method)(pd.DataFrame(x, columns=like.columns).astype(like.dtypes))
        is_one_sided = method == "decision_function" and found.ndim == 1
        return np.c_[-found, found] if is_one_sided else found

    return predict


def forest(kind=ensemble.RandomForestRegressor):
    return kind(10, max_depth=6, random_state=0)


def boosted():
    return ensemble.GradientBoostingClassifier(n_estimators=10, random_state=0)


TREES = {
    "forest": (forest(ensemble.RandomForestClassifier), 3, "predict_proba"),
    "two classes": (forest(ensemble.ExtraTreesClassifier), 2, "predict_proba"),
    "boosted": (boosted(), 2, "decision_function"),
    "one against the rest": (OneVsRestClassifier(boosted()), 3, "decision_function"),
    "bagging": (ensemble.BaggingClassifier(max_features=9, random_state=0), 3, "predict_proba"),
    "voting": (
        ensemble.VotingRegressor(
            [("a", forest()), ("b", linear_model.Ridge())], weights=np.r_[2, 1]
        ),
        0,
        "predict",
    ),
    "stacking": (
        ensemble.StackingClassifier([("a", forest(ensemble.RandomForestClassifier))], cv=2),
        2,
        "decision_function",
    ),
    "two outputs": (MultiOutputRegressor(forest()), 0, "predict"),
}


@pytest.mark.parametrize("name", TREES)
def test_a_pipeline_of_trees_against_all_coalitions(served, name):
    estimator, classes, method = TREES[name]
    frame, pipeline, model = fitted(estimator, classes)
    x = frame.to_numpy()
    reply = explain(served(model), x[ROWS], x[BACKGROUND])
    assert [feature["name"] for feature in reply["results"][0]["features"]] == list(frame)
    assert_exact(reply, margins(pipeline, method, frame), x[ROWS], x[BACKGROUND])


OTHERS = {
    "logistic": (linear_model.LogisticRegression(max_iter=500), 3, "decision_function"),
    "linear svm": (svm.SVC(kernel="linear"), 2, "decision_function"),
    "svm": (svm.SVC(), 2, "decision_function"),
    "svr": (svm.SVR(), 0, "predict"),
    "mlp": (
        neural_network.MLPRegressor(
            hidden_layer_sizes=8, activation="tanh", solver="lbfgs", tol=0.1, random_state=0
        ),
        0,
        "predict",
    ),
}


@pytest.mark.parametrize("name", OTHERS)
def test_other_pipelines_add_up_to_their_margins(served, name):
    estimator, classes, method = OTHERS[name]
    frame, pipeline, model = fitted(estimator, classes)
    x, predict = frame.to_numpy(), margins(pipeline, method, frame)
    reply = explain(served(model), x[ROWS], x[BACKGROUND], steps=400)
    assert reply["method"] == "integrated"
    best = pipeline.predict(frame[ROWS]) if classes else 0
    expected = predict(x[ROWS]).reshape(4, -1)[np.arange(4), best]
    totals = field_of(reply, "base_value") + attributions_of(reply).sum(axis=1)
    np.testing.assert_allclose(totals, expected, rtol=0, atol=1e-4)
    if name.startswith("l"):  # A linear model's integrated gradients are its Shapley values.
        assert_exact(reply | {"method": "shap"}, predict, x[ROWS], x[BACKGROUND])


@pytest.mark.parametrize("estimator", [forest(), linear_model.Ridge()], ids=["forest", "linear"])
def test_a_column_of_text_is_one_player(served, estimator):
    frame, y = people()
    frame = frame[["age", "height"]].assign(note=frame["town"].str[-2:] + " size" + frame["size"])
    columns = [("words", TfidfVectorizer(), "note"), ("rest", "passthrough", ["age", "height"])]
    pipeline = make_pipeline(ColumnTransformer(columns, sparse_threshold=0), estimator).fit(
        frame, y
    )
    x, server = frame.to_numpy(), served(skl2onnx.to_onnx(pipeline, frame[:1], target_opset=OPSETS))
    reply = explain(server, x[ROWS], x[BACKGROUND]) | {"method": "shap"}
    assert_exact(reply, margins(pipeline, "predict", frame), x[ROWS], x[BACKGROUND])


@pytest.mark.parametrize(
    "mixer", [PCA(2), preprocessing.Normalizer(), preprocessing.PolynomialFeatures()], ids=str
)
def test_mixed_columns_are_refused(served, mixer):
    x = np.random.default_rng(0).normal(size=(100, 3)).astype(np.float32)
    pipeline = make_pipeline(mixer, forest()).fit(x, x[:, 0] * x[:, 1])
    server = served(skl2onnx.to_onnx(pipeline, x[:1], target_opset=OPSETS))
    with pytest.raises(ApiError, match="not_explainable: .* in node .* mixes columns"):
        explain(server, x[ROWS], x[BACKGROUND])
