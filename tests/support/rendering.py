"""Our renderer of chat templates, through tests/tools/render_template.c."""

import json

from support.tools import Tool


class Renderer(Tool):
    name = "render_template"

    def render(self, source, variables=None, plain=(), **limits):
        """The tool's reply. `plain` names the variables that are a user's."""
        request = {
            "source": source,
            "variables": variables or {},
            "plain": dict.fromkeys(plain, True),
        }
        return json.loads(self.ask(request | limits))


def with_plain_in_guillemets(reply):
    text, bounds = reply["text"].encode(), reply["plain"]
    parts = [text[start:end].decode() for start, end in zip([0, *bounds], [*bounds, None])]
    return "".join(f"«{part}»" if index % 2 else part for index, part in enumerate(parts))
