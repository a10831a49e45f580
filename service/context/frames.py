"""The delimiter that marks quoted words as data."""

import re
from html import escape


def frame(tag: str, text: str, **attributes: str) -> str:
    """`text` between `<tag …>` and `</tag>`, unchanged except where it would itself open or close that tag."""
    if "<" in text:
        text = re.sub(rf"<(?=[\s/]*+{re.escape(tag)}(?![a-z0-9_-]))", "&lt;", text, flags=re.IGNORECASE)
    described = "".join(f' {name}="{escape(" ".join(value.split()))}"' for name, value in attributes.items())
    return f"<{tag}{described}>\n{text}\n</{tag}>"
