"""Texts, pictures and rows on the page."""

import json
import re

import numpy as np
import pytest
from PIL import Image
from playwright.sync_api import expect

from support import Graph, Server, text_models
from support.pictures import picture, save_folder, saved
from ui.actions import button, card, drop, find, paste, run_curl_line
from ui.cases import colour_case

MARKUP = "<img src=x onerror=window.broken=1>"
COLOURS = ["red", MARKUP, "it's blue"]
COLUMNS = ["__proto__", MARKUP, 'it\'s "big"']
RECIPE = {"size": [16, 16], "fit": "crop", "mean": [0.5] * 3, "std": [0.5] * 3}
GREEN = saved(Image.new("RGB", (32, 32), (10, 250, 30)))
WIDE = saved(picture(128, 64))
LONG = "the cat sat " * 20


def detector(folder):
    """Whatever the picture, it finds a box with the score 0.9, one with 0.6 and one with 0.3."""
    g = Graph()
    pixels = g.input(np.float32([0]), "pixel_values", [1, 3, "h", "w"])
    zero = g.Mul(g.ReduceMax(g.Relu(pixels, outputs="lit"), keepdims=0), 0.0)
    logits = np.log([[1, 6, 3], [3, 1, 6], [18, 1, 1]])
    boxes = [[0.5, 0.5, 0.5, 0.25], [0.9, 0.1, 0.1, 0.1], [0, 0.25, 0.25, 0.5]]
    case = g.build(
        g.Add(zero, np.float32([logits]), outputs="logits"),
        g.Add(zero, np.float32([boxes]), outputs="pred_boxes"),
    )
    config = {"architectures": ["DetrForObjectDetection"], "id2label": {0: "cat", 1: MARKUP}}
    recipe = {"image_processor_type": "DetrImageProcessor", "size": 32}
    recipe |= {"image_mean": 0, "image_std": 1}
    return save_folder(folder, case, config=config, preprocessor_config=recipe)


def table_model(folder, output, **settings):
    """Its three outputs are its three columns, doubled."""
    g = Graph()
    case = g.build(g.Mul(g.input(np.float32([0]), "x", ["n", 3]), 2.0, outputs=output))
    return save_folder(folder, case, inferd=settings)


def colour_model(folder, **settings):
    return save_folder(folder, colour_case(), inferd={"image": RECIPE} | settings)


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    return tmp_path_factory.mktemp("folders")


@pytest.fixture(scope="module")
def server(root):
    text_models.embedder(root / "embedder")
    text_models.classifier(root / "classifier", COLOURS)
    text_models.classifier(root / "reranker", ["relevant"])
    tags = dict(enumerate(["O", "B-PER", "I-PER", f"B-{MARKUP}", f"I-{MARKUP}"]))
    text_models.text_folder(
        root / "tagger",
        text_models.encoder(text_models.tagging),
        architectures=["BertForTokenClassification"],
        id2label=tags,
    )
    with Server(
        *(f"{name}={root / name}" for name in ["embedder", "classifier", "reranker", "tagger"]),
        colour_model(root / "colour", labels=COLOURS),
        colour_model(root / "nameless"),
        save_folder(root / "bare", colour_case()),
        detector(root / "detector"),
        table_model(root / "named", "logits", features=COLUMNS, labels=COLOURS),
        table_model(root / "matrix", "y"),
    ) as running:
        yield running


def run_text(page, first, second=None):
    page.fill("#text", first)
    if second is not None:
        page.fill("#second-text", second)
    page.press("#text", "Control+Enter")


def expect_labels(page, labels):
    rows = [f"{one['label']}{100 * one['score']:.1f}%" for one in labels]
    expect(page.locator(".classes button")).to_have_text(rows)
    assert page.locator("#results img").count() == 0


def result(server, model, **fields):
    server.close()  # its connection may have idled out while the browser worked
    return server.post("/infer", {"model": model, **fields})["results"][0]


def test_a_text_gets_labels_layers_and_inner_values(visit, server, root):
    page = visit(server, "classifier")
    expect(page.locator("#modes button:visible")).to_have_text(["Text", "Generated", "JSON"])
    page.click("#run")
    expect(page.locator("#results .problem")).to_have_text("Type a text first.")
    text = "the cat's $HOME\n`was` good"
    run_text(page, text)
    want = result(server, "classifier", text=text)
    expect_labels(page, want["labels"])
    assert run_curl_line(page, root)["results"] == [want]
    expect(page.locator("#layers tbody tr").first).to_be_visible()
    find(page, "words")
    tokens = len(text_models.encode(text).ids)
    expect(page.locator("#details")).to_contain_text(f"FP32 1×{tokens}×8")
    expect(page.locator("#details .value dl")).to_be_visible()
    expect(page.locator(".note")).to_have_count(0)

    run_text(page, LONG)
    expect(page.locator(".note")).to_contain_text("The text was too long")
    button(page, "Generated").click()
    page.click("#run")
    expect(page.locator(".output h4")).to_have_text("logitsFP32 1×3")


def test_a_reranker_takes_a_pair(visit, server):
    page = visit(server, "reranker")
    page.get_by_placeholder("A query").fill("a cat")
    page.get_by_placeholder("A passage").fill("the dog sat")
    page.click("#run")
    expect_labels(page, result(server, "reranker", text=[["a cat", "the dog sat"]])["labels"])


def test_embeddings_have_their_size_and_cosine(visit, server, root):
    page = visit(server, "embedder")
    run_text(page, "a cat")
    expect(page.locator(".output h4")).to_have_text("Embedding8 dimensions")
    expect(page.locator("#cosine")).to_have_count(0)
    run_text(page, "a cat", LONG)
    a, b = (text_models.expected_embedding(root / "embedder", text) for text in ["a cat", LONG])
    assert float(page.text_content("#cosine")) == pytest.approx(a @ b, abs=1e-4)
    expect(page.locator(".strip")).to_have_count(2)
    expect(page.locator(".note")).to_contain_text("The second text was too long")
    expect(page.locator("#run")).to_be_enabled()
    find(page, "Shape")
    expect(page.locator("#details .value .elements")).to_have_text("32")


def test_entities_are_marked_by_code_points(visit, server):
    page = visit(server, "tagger")
    expect(page.locator("#text")).to_be_visible()
    expect(page.locator("#second-text")).to_be_hidden()
    text = "😀𝒳 ada  lives\nin <b>paris</b> 😀 e\u0301 cat"
    run_text(page, text)
    entities = result(server, "tagger", text=text)["entities"]
    assert len(entities) > 2 and MARKUP in {entity["label"] for entity in entities}
    expect(page.locator("mark small")).to_have_text([entity["label"] for entity in entities])
    assert page.locator("mark span").all_text_contents() == [entity["text"] for entity in entities]
    assert page.locator(".entities :is(b, img)").count() == 0
    page.locator("mark small").evaluate_all("tags => tags.forEach(tag => tag.remove())")
    assert page.text_content(".entities") == text


def heat_at(page, *places):
    """How much redder than blue the heat map is, at shares of its width and height."""
    return page.get_by_role("img", name="Heat map").evaluate(
        """(canvas, places) => places.map(([x, y]) => {
            const at = [x * canvas.width, y * canvas.height, 1, 1];
            const [red, , blue] = canvas.getContext('2d').getImageData(...at).data;
            return red - blue;
        })""",
        places,
    )


def expect_heat_on_the_left(page):
    left, right = heat_at(page, [0.2, 0.5], [0.8, 0.5])
    assert left > right + 100


def explain(page, action=None):
    """The daemon's result for what the page asks."""
    with page.expect_response("**/explain") as answered:
        (action or button(page, "Explain")).click()
    expect(page.locator(".explanation[aria-busy]")).to_have_count(0)
    return answered.value.json()["results"][0]


def test_words_are_coloured_by_their_attributions(visit, server):
    page = visit(server, "classifier")
    texts = ["😀 a <b>good</b>\n  cat", MARKUP[:10]]
    run_text(page, *texts)
    best = result(server, "classifier", text=[texts])["labels"][0]["label"]
    assert explain(page)["label"] == best
    found = explain(page, page.locator(".classes button", has_text=MARKUP))
    assert found["label"] == MARKUP
    assert page.locator(".words").all_text_contents() == texts
    marks = page.locator(".words mark").evaluate_all(
        """marks => marks.map(({ textContent, className, style }) =>
            [textContent, className, Number(style.getPropertyValue('--strength'))])"""
    )
    largest = max(abs(token["attribution"]) for token in found["tokens"])
    for token, (text, side, strength) in zip(found["tokens"], marks, strict=True):
        assert text == token["text"]
        signed = {"for": strength, "against": -strength}[side]
        assert signed == pytest.approx(token["attribution"] / largest)
    expect(page.locator(".legend")).to_contain_text(f"for {MARKUP}")
    assert page.locator("#results :is(b, img)").count() == 0


def test_a_picture_is_classified_timed_and_explained(visit, server, tmp_path):
    page = visit(server, "colour")
    name = "it's green.png"
    drop(page, name, GREEN)
    (tmp_path / name).write_bytes(GREEN)
    labels = run_curl_line(page, tmp_path)["results"][0]["labels"]
    assert labels[0]["label"] == MARKUP
    expect_labels(page, labels)
    assert explain(page)["label"] == MARKUP
    expect(button(page, "Grad-CAM")).to_have_attribute("aria-pressed", "true")
    assert explain(page, button(page, "Saliency"))["heatmap"]["shape"] == [16, 16]
    expect_heat_on_the_left(page)
    assert explain(page, page.locator(".classes button", has_text="blue"))["target"] == 2

    expect(page.locator("#layers tbody tr").first).to_be_visible()
    page.locator(".ports").get_by_text("image").click()
    expect(page.locator("#details .value")).to_contain_text("range-0.9216 to 0.9608")
    expect(page.locator("#details .planes canvas")).to_have_count(3)


def test_heat_lies_over_the_crop(visit, server):
    """The model sees the picture's middle third, and scores the left half of that."""
    page = visit(server, "colour")
    drop(page, "wide.png", saved(Image.new("RGB", (96, 32), (10, 250, 30))))
    explain(page)
    explain(page, button(page, "Saliency"))
    outside, left, right = heat_at(page, [0.2, 0.5], [0.4, 0.5], [0.6, 0.5])
    assert left > 100 and outside == right == 0
    expect(page.locator(".explanation .note")).to_contain_text("cropped away")


def test_a_pasted_picture_can_be_saved_and_its_classes_named(visit, server):
    page = visit(server, "nameless")
    paste(page, GREEN)
    expect(page.locator(".classes button").first).to_contain_text("class 1")
    with page.expect_download() as saving:
        button(page, "Save image.png").click()
    assert saving.value.path().read_bytes() == GREEN
    names = {"name": "names.txt", "mimeType": "text/plain", "buffer": b"red\r\ngreen\r\nblue\r\n"}
    page.set_input_files("#results input", names)
    expect(page.locator(".classes button").first).to_contain_text("green")


def test_a_file_that_is_no_picture_gets_the_daemons_words(visit, server):
    page = visit(server, "colour")
    for content, words in [(b"GIF89a" + bytes(20), "GIF"), (b"", "empty")]:
        drop(page, "cat.png", content)
        expect(page.locator("#results .problem")).to_contain_text(re.compile(f"images.*{words}"))


def test_a_model_with_no_recipe_shows_the_file_to_write(serve, visit, server, tmp_path):
    page = visit(server, "bare")
    button(page, "Image").click()
    expect(page.locator("#results .problem")).to_contain_text("Put an inferd.json beside it")
    settings = json.loads(page.text_content("#results .problem code"))
    page = visit(serve(save_folder(tmp_path / "mended", colour_case(), inferd=settings)))
    drop(page, "green.png", GREEN)
    expect(page.locator(".classes button").first).to_contain_text("class 1")
    assert explain(page)["target"] == 1


@pytest.mark.parametrize("disabled", ["graph", "gradients", "graph,gradients"])
def test_items_where_features_are_switched_off(visit, serve, server, root, disabled):
    models = [f"{name}={root / name}" for name in ["colour", "tagger"]]
    page = visit(serve(*models, "--disable", disabled), "colour")
    drop(page, "green.png", GREEN)
    expect(page.locator(".classes button").first).to_contain_text(MARKUP)
    button(page, "Explain").click()
    if "gradients" in disabled:
        expect(page.locator(".note")).to_contain_text("gradients are switched off")
    else:
        assert heat_at(page, [0.2, 0.5])[0] > 100
    expect(page.get_by_role("img", name="green.png")).to_be_visible()
    assert (page.locator("#layers tbody tr").count() > 0) == ("graph" not in disabled)
    page.select_option("#model", "tagger")
    run_text(page, "ada lives in paris")
    expect(page.locator(".entities")).to_be_visible()
    expect(page.locator("#run")).to_be_enabled()
    expect(page.locator("#results .problem")).to_have_count(0)


def test_boxes_follow_the_threshold(visit, server, tmp_path):
    page = visit(server, "detector")
    (tmp_path / "wide.png").write_bytes(WIDE)
    page.wait_for_selector("#run")
    page.set_input_files("#image-file", tmp_path / "wide.png")
    expect(page.locator(".box")).to_have_text([MARKUP, "cat"])
    scene, box = page.locator(".scene").bounding_box(), page.locator(".box").first.bounding_box()
    shares = [
        (box["x"] - scene["x"]) / scene["width"],
        (box["y"] - scene["y"]) / scene["height"],
        box["width"] / scene["width"],
        box["height"] / scene["height"],
    ]
    assert shares == pytest.approx([0.25, 0.375, 0.5, 0.25], abs=0.005)
    for threshold, count in [("0.2", 3), ("0.95", 0), ("0.7", 1)]:
        page.fill("#threshold", threshold)
        expect(page.locator(".box")).to_have_count(count)
        expect_labels(page, run_curl_line(page, tmp_path)["results"][0]["boxes"])
    expect(card(page, "imported", "Relu").locator(".shape-label")).to_have_text("1×3×32×64")


@pytest.mark.parametrize("kind", ["JPEG", "PNG", "WEBP"])
def test_a_picture_is_shown_upright_as_the_daemon_sees_it(visit, server, kind):
    page = visit(server, "detector")
    image = Image.new("RGB", (32, 64))
    image.paste("white", (0, 0, 16, 32))
    corners = {1: 0, 2: 1, 3: 3, 4: 2, 5: 0, 6: 1, 7: 3, 8: 2}
    for orientation, white in corners.items():
        drop(page, f"turned {orientation}", saved(image, kind, orientation))
        levels = page.get_by_role("img", name=f"turned {orientation}").evaluate(
            """c => [[1, 1], [3, 1], [1, 3], [3, 3]].map(([x, y]) =>
                c.getContext('2d').getImageData(x * c.width / 4, y * c.height / 4, 1, 1).data[0])"""
        )
        assert np.argmax(levels) == white, orientation
        expect(page.locator(".output h4")).to_contain_text("64×32" if orientation > 4 else "32×64")


def test_a_row_comes_from_a_form_of_its_columns(visit, server, root):
    page = visit(server, "named")
    expect(page.locator("#columns span")).to_have_text(COLUMNS)
    for name, value in zip(COLUMNS, ["0.5", " 1e0", "-1"], strict=True):
        page.get_by_label(name, exact=True).fill(value)
    page.click("#run")
    want = result(server, "named", rows=[[0.5, 1, -1]])
    expect_labels(page, want["labels"])
    assert run_curl_line(page, root)["results"] == [want]
    expect(page.locator("#layers tbody tr").first).to_be_visible()
    page.get_by_label(MARKUP, exact=True).fill("many")
    page.click("#run")
    expect(page.locator("#results .problem")).to_contain_text("is not a number")
    assert page.locator("#side img").count() == 1


def test_each_feature_has_a_bar(visit, server):
    """The model doubles each column, so a class is due to its own column alone."""
    page = visit(server, "named")
    for name, value in zip(COLUMNS, ["0.5", "3", "-1"], strict=True):
        page.get_by_label(name, exact=True).fill(value)
    page.click("#run")
    explain(page)
    bars = page.locator(".features li")
    expect(bars).to_have_text([f"{MARKUP}3+6.00", "__proto__0.50.00", 'it\'s "big"-10.00'])
    header = f'__proto__,{MARKUP},"it\'s ""big"""\n'
    file = {"name": "usual.csv", "mimeType": "text/csv", "buffer": f"{header}0,4,0\n0,6,0".encode()}
    page.set_input_files(".explanation input", file)
    expect(bars.first).to_have_text(f"{MARKUP}3-4.00")
    expect(page.locator(".explanation .note")).to_contain_text("10, to this row's 6")
    assert bars.first.locator(".against").bounding_box()["width"] == 80

    drop(page, "rows.csv", f"{header}1,0,0\n0,0,5\n".encode())
    explain(page, page.locator(".rows tbody tr").nth(1))
    expect(bars.first).to_have_text('it\'s "big"5+5.00')
    assert page.locator("#results img").count() == 0


def test_columns_without_names_are_one_list(visit, server):
    page = visit(server, "matrix")
    button(page, "Row").click()
    page.fill("#values", "[1, 2.5\t-3]\n")
    page.click("#run")
    expect(page.locator(".output .elements")).to_have_text("2, 5, -6")
    drop(page, "rows.csv", b"1,2,3\n4,5,6\n")
    expect(page.locator(".rows th")).to_have_text(["Row", "y[0]", "y[1]", "y[2]"])
    expect(page.locator(".rows tbody tr")).to_have_text(["1246", "281012"])
    expect(page.locator("#layers")).to_contain_text("not for a file")


def test_a_csv_file_goes_as_it_was_saved(visit, server, tmp_path):
    header = ";".join(["<b>id</b>", "__proto__", MARKUP, '"it\'s ""big"""'])
    (tmp_path / "a b.csv").write_bytes(f"{header}\r\n7;0;1,5;0\r\n8;0;0;9\r\n".encode("utf-8-sig"))
    page = visit(server, "named")
    page.wait_for_selector("#run")
    page.set_input_files("#table-file", tmp_path / "a b.csv")
    expect(page.locator(".rows tbody tr")).to_have_text([f"1{MARKUP}90.9%", "2it's blue100.0%"])
    expect(page.locator(".note")).to_have_text("Ignored 1 column: <b>id</b>")
    with page.expect_download() as saving:
        button(page, "Save results.json").click()
    results = json.loads(saving.value.path().read_text())["results"]
    assert results == run_curl_line(page, tmp_path)["results"]
