"""What the page's tests do, as a user would."""

import json
import subprocess

SEND_FILE = """([event, name, type, bytes]) => {
    const data = new DataTransfer();
    data.items.add(new File([new Uint8Array(bytes)], name, { type }));
    const options = { bubbles: true, cancelable: true };
    document.body.dispatchEvent(event === "drop"
        ? new DragEvent(event, { ...options, dataTransfer: data })
        : new ClipboardEvent(event, { ...options, clipboardData: data }));
}"""


def drop(page, name, content, kind="", event="drop"):
    page.wait_for_selector("#run")
    page.evaluate(SEND_FILE, [event, name, kind, list(content)])


def paste(page, content):
    drop(page, "image.png", content, "image/png", "paste")


def card(page, pane, heading):
    return page.locator(f"#{pane} .card").filter(has=page.get_by_text(heading, exact=True))


def button(page, name):
    return page.get_by_role("button", name=name, exact=True)


def find(page, text):
    page.fill("#search", text)
    page.press("#search", "Enter")


def run_curl_line(page, folder):
    """The reply to the line that the page shows, from a shell in the folder."""
    line = page.text_content("#curl")
    done = subprocess.run(["sh", "-c", line], cwd=folder, capture_output=True, check=True)
    return json.loads(done.stdout)
