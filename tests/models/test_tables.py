"""Tables through scikit-learn, XGBoost and LightGBM give what they give in Python."""

import json

import lightgbm
import numpy as np
import onnxmltools
import pandas as pd
import pytest
import skl2onnx
import xgboost
from onnxmltools.convert.common.data_types import FloatTensorType
from skl2onnx.common.data_types import StringTensorType
from sklearn import (
    cluster,
    ensemble,
    linear_model,
    mixture,
    naive_bayes,
    neighbors,
    neural_network,
    svm,
)
from sklearn.compose import ColumnTransformer
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.impute import SimpleImputer
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

ROWS = 400
OPSETS = {"": 18, "ai.onnx.ml": 3}
FEATURES = ["Age (years)", "2nd größe", "income"]


@pytest.fixture
def people():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(rng.normal(40, 15, (ROWS, 3)).astype(np.float32), columns=FEATURES)
    frame["children"] = rng.integers(0, 4, ROWS)
    frame["home.town"] = rng.choice(["Oslo", "São Paulo", 'a, "b"', "?"], ROWS).astype(object)
    frame["pet"] = rng.choice(np.array(["cat", "dog", np.nan], object), ROWS)
    frame["id"] = np.arange(ROWS)
    worth = frame[FEATURES].sum(axis=1) + 10 * frame["children"] + rng.normal(0, 5, ROWS)
    worth += 20 * (frame["home.town"] == "Oslo") + 20 * frame["pet"].isna()
    frame.loc[rng.random(ROWS) < 0.1, "income"] = np.nan
    return frame.astype({"home.town": object, "pet": object}), worth.to_numpy()


def classes_of(worth, count):
    return np.digitize(worth, np.quantile(worth, np.arange(1, count) / count))


@pytest.fixture
def served(serve, tmp_path):
    def start(model, **settings):
        (tmp_path / "model.onnx").write_bytes(model.SerializeToString())
        (tmp_path / "inferd.json").write_text(json.dumps(settings))
        return serve(tmp_path / "model.onnx")

    return start


def post_csv(server, text):
    return server.post("/infer", text, {"Content-Type": "text/csv"})


def scores(reply, classes):
    found = [{x["label"]: x["score"] for x in result["labels"]} for result in reply["results"]]
    return np.array([[row[str(label)] for label in classes] for row in found])


def preparation():
    town = make_pipeline(
        SimpleImputer(missing_values="?", strategy="most_frequent"), OneHotEncoder()
    )
    return ColumnTransformer(
        [
            ("numbers", make_pipeline(SimpleImputer(), StandardScaler()), FEATURES),
            ("town", town, ["home.town"]),
            ("categories", OneHotEncoder(handle_unknown="ignore"), ["children"]),
            ("pet", OneHotEncoder(handle_unknown="ignore"), ["pet"]),
        ]
    )


@pytest.mark.parametrize("zipmap", [True, False])
@pytest.mark.parametrize(
    "classifier",
    [linear_model.LogisticRegression(), ensemble.RandomForestClassifier(20, random_state=0)],
    ids=["linear", "forest"],
)
def test_column_transformer_classifies(served, people, classifier, zipmap):
    frame, worth = people
    labels = np.array(["low", "middling", "high"])[classes_of(worth, 3)]
    pipeline = make_pipeline(preparation(), classifier).fit(frame, labels)
    server = served(skl2onnx.to_onnx(pipeline, frame[:1], options={"zipmap": zipmap}))
    expected = pipeline.predict_proba(frame)

    sent = frame.assign(target=labels).iloc[:, ::-1].replace("?", np.nan)
    for reply in [
        post_csv(server, sent.to_csv()),
        post_csv(server, sent.to_csv(sep=";", decimal=",", lineterminator="\r\n", index=False)),
        server.post("/infer", {"rows": sent.to_dict("records")}),
        server.post(
            "/infer", {"rows": json.loads(sent.drop(columns="id").to_json(orient="records"))}
        ),
    ]:
        np.testing.assert_allclose(scores(reply, pipeline.classes_), expected, atol=1e-5)
        assert "target" in reply["ignored"]["columns"]


def test_column_transformer_regresses(served, people):
    frame, worth = people
    pipeline = make_pipeline(preparation(), linear_model.Ridge()).fit(frame, worth)
    reply = post_csv(served(skl2onnx.to_onnx(pipeline, frame[:1])), frame.to_csv())
    assert "results" not in reply
    found = np.ravel(reply["outputs"]["variable"]["data"])
    np.testing.assert_allclose(found, pipeline.predict(frame), rtol=1e-5)


@pytest.mark.parametrize("count", [2, 3])
@pytest.mark.parametrize("library", ["xgboost", "lightgbm"])
def test_boosted_trees_with_features(served, people, library, count):
    frame, worth = people
    booster, convert = {
        "xgboost": (xgboost.XGBClassifier(n_estimators=20, n_jobs=1), onnxmltools.convert_xgboost),
        "lightgbm": (
            lightgbm.LGBMClassifier(n_estimators=20, n_jobs=1, verbose=-1),
            onnxmltools.convert_lightgbm,
        ),
    }[library]
    x = frame[FEATURES].to_numpy()
    booster.fit(x, classes_of(worth, count))
    model = convert(booster, initial_types=[("x", FloatTensorType([None, 3]))])
    reply = post_csv(served(model, features=FEATURES), frame.iloc[:, ::-1].to_csv())
    np.testing.assert_allclose(scores(reply, range(count)), booster.predict_proba(x), atol=1e-5)


def fitted(people, estimator, count):
    frame, worth = people
    x = (frame[FEATURES].fillna(40).to_numpy() - 40) / 15
    estimator.fit(x, 10 * classes_of(worth, count) + 5)
    return x, skl2onnx.to_onnx(estimator, x[:1], target_opset=OPSETS)


@pytest.mark.parametrize("count", [2, 3])
@pytest.mark.parametrize(
    "classifier",
    [
        svm.SVC(),
        svm.LinearSVC(),
        linear_model.RidgeClassifier(),
        linear_model.SGDClassifier(random_state=0),
        naive_bayes.GaussianNB(),
        neighbors.KNeighborsClassifier(),
        neural_network.MLPClassifier(8, solver="lbfgs", tol=0.1, random_state=0),
        ensemble.GradientBoostingClassifier(n_estimators=5),
    ],
    ids=lambda classifier: type(classifier).__name__,
)
def test_scores_are_the_classifiers_own(served, people, classifier, count):
    x, model = fitted(people, classifier, count)
    reply = post_csv(served(model), pd.DataFrame(x).to_csv())
    if hasattr(classifier, "predict_proba"):
        expected = classifier.predict_proba(x)
    else:
        expected = classifier.decision_function(x)
        expected = np.stack([-expected, expected], 1) if count == 2 else expected
    np.testing.assert_allclose(scores(reply, classifier.classes_), expected, atol=1e-4)


@pytest.mark.parametrize(
    "clusterer",
    [cluster.KMeans(3, random_state=0), mixture.GaussianMixture(3, random_state=0)],
    ids=["means", "mixture"],
)
def test_clusterers_answer_with_outputs(served, people, clusterer):
    x, model = fitted(people, clusterer, 2)
    reply = served(model).post("/infer", {"rows": x.tolist()})
    assert "results" not in reply
    assert np.ravel(reply["outputs"]["label"]["data"]).tolist() == clusterer.predict(x).tolist()


def test_text_pipeline(served):
    texts = ["a fine warm film", "dull and long", "warm, fine, short", "long dull film", "", "zzz"]
    pipeline = make_pipeline(TfidfVectorizer(), linear_model.LogisticRegression())
    pipeline.fit(texts[:4], ["good", "bad", "good", "bad"])
    types = [("review", StringTensorType([None, 1]))]
    server = served(skl2onnx.to_onnx(pipeline, initial_types=types))
    table = pd.DataFrame({"review": texts}).to_csv(index=False)
    for reply in [server.post("/infer", {"text": texts}), post_csv(server, table)]:
        np.testing.assert_allclose(
            scores(reply, pipeline.classes_), pipeline.predict_proba(texts), atol=1e-5
        )
