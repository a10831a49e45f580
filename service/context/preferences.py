"""Standing wishes about the form of answers, in English and Chinese."""

import re

_FORMAT = re.compile(r"always (?:answer|reply|respond) (?:as|in|with) (?:a )?(?:table|json|list)|用表格回答")


def topics_of(text: str) -> list[str]:
    return ["format"] if _FORMAT.search(text.lower()) else []
