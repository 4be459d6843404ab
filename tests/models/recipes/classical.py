"""scikit-learn, XGBoost and LightGBM models, trained on generated data."""

import lightgbm
import numpy as np
import onnx
import onnxmltools
import skl2onnx
import xgboost
from onnxmltools.convert.common.data_types import FloatTensorType
from skl2onnx.common.data_types import StringTensorType
from sklearn.datasets import make_classification
from sklearn.ensemble import RandomForestClassifier
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline

from models import catalog
from models.catalog import Sample

FEATURES = 30
TOPICS = {
    "cooking": "flour oven simmer Butter knife crème onion bake salt whisk",
    "sailing": "mast Harbour keel tide anchor rudder wind knot deck salt",
    "music": "chord tempo Violin scale choir rhythm wind octave drum étude",
}
FILLERS = "the a of and with before after very never some, 42 it's"


def table(missing=0.0):
    """5,000 rows and labels to train on, and feeds of 1,000 other rows and of one."""
    x, y = make_classification(6000, FEATURES, n_informative=15, n_classes=3, random_state=0)
    x = x.astype(np.float32)
    x[np.random.default_rng(0).random(x.shape) < missing] = np.nan
    return x[:5000], y[:5000], Sample([{"input": x[5000:]}, {"input": x[-1:]}])


def random_forest(path):
    x, y, sample = table()
    forest = RandomForestClassifier(100, random_state=0).fit(x, y)
    # Without ZipMap, whose dictionaries would be most of ONNX Runtime's time.
    types = [("input", skl2onnx.common.data_types.FloatTensorType([None, FEATURES]))]
    onnx.save(skl2onnx.to_onnx(forest, initial_types=types, options={"zipmap": False}), path)
    return sample


def _boosted(path, booster, convert):
    x, y, sample = table(missing=0.05)
    types = [("input", FloatTensorType([None, FEATURES]))]
    onnx.save(convert(booster.fit(x, y), initial_types=types), path)
    return sample


def xgboost_classifier(path):
    return _boosted(path, xgboost.XGBClassifier(n_jobs=1), onnxmltools.convert_xgboost)


def lightgbm_classifier(path):
    booster = lightgbm.LGBMClassifier(n_jobs=1, verbose=-1)
    return _boosted(path, booster, onnxmltools.convert_lightgbm)


def lightgbm_categorical(path):
    """Eight columns hold 5 to 200 categories, which the converter tests one by one."""
    rng = np.random.default_rng(0)
    counts = [5, 8, 12, 20, 30, 50, 100, 200]
    x = rng.standard_normal((7000, FEATURES)).astype(np.float32)
    y = x[:, -8:].sum(1)
    for column, count in enumerate(counts):
        x[:, column] = rng.integers(count, size=len(x))
        y += rng.standard_normal(count)[x[:, column].astype(int)]
    booster = lightgbm.LGBMRegressor(n_estimators=200, max_depth=4, n_jobs=1, verbose=-1)
    booster.fit(x[:5000], y[:5000], categorical_feature=list(range(len(counts))))
    types = [("input", FloatTensorType([None, FEATURES]))]
    onnx.save(onnxmltools.convert_lightgbm(booster, initial_types=types), path)
    return Sample([{"input": x[5000:]}, {"input": x[-1:]}])


def text_pipeline(path):
    """A default export: string labels, and a ZipMap at the end."""
    rng = np.random.default_rng(0)
    labels = rng.choice(list(TOPICS), 700)
    words = {topic: f"{own} {FILLERS}".split() for topic, own in TOPICS.items()}
    texts = [" ".join(rng.choice(words[label], rng.integers(1, 30))) for label in labels]
    pipeline = make_pipeline(TfidfVectorizer(ngram_range=(1, 2)), LogisticRegression())
    pipeline.fit(texts[:600], labels[:600])
    types = [("input", StringTensorType([None, 1]))]
    model = skl2onnx.to_onnx(pipeline, initial_types=types)
    onnx.save(model, path)
    # ONNX Runtime cannot load that file on a system without the en_US locale.
    (normalizer,) = (node for node in model.graph.node if node.op_type == "StringNormalizer")
    normalizer.attribute.append(onnx.helper.make_attribute("locale", "C.UTF-8"))
    onnx.save(model, path.with_suffix(catalog.RIVAL_SUFFIX))
    return Sample([{"input": np.array(texts[600:], object).reshape(-1, 1)}])
