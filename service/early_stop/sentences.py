"""Finds where the sentences and words of a streamed reply end, and which parts are code or data."""

import re

_CLOSERS = "\"')]*_”’」』）】》"
_WIDE_STOPS = "。！？…।؟"
_AFTER_WORDS = frozenset(f".!?{_WIDE_STOPS}{_CLOSERS}")
_CONTINUATIONS = frozenset(":：,，、;；")
_OPENS_DATA = frozenset("{[<")
_FIRST_CJK = "\u2e80"  # CJK scripts, which break between any two characters, begin here.
_CONTEXT_CHARS = 16  # Characters: enough for the longest abbreviation and its closing quotes.
_FENCE = 3  # Backticks or tildes that open a Markdown code block.
_CODE_INDENT = 4  # Spaces that do the same.
# A list's number, an initial, a dotted abbreviation or a title.
_NOT_A_STOP = re.compile(r"(?:\n[ *#]*\d+|\b[A-Z]|\.[A-Za-z]|\b(?:Mrs?|Ms|Dr|Prof|St|Mt|No|vs|approx))\.$")


class SentenceScanner:
    """An incremental scanner. Offsets are in characters, and an end is known only once more text follows it."""

    def __init__(self) -> None:
        self.length = 0
        self.text_end = 0
        """Where trailing white space begins."""
        self.sentence_end = 0
        self.word_end = 0
        self._last_chars = "\n"
        self._gap = "\n"
        self._is_data = False
        self._line_opener = ""
        self._is_indented = False
        self._mark = ""
        """The run of backticks or tildes that is being read."""
        self._code = ""
        """The run that opened the code that is being read."""
        self._is_fenced = False
        self._mark_opens_line = False
        self._braces = 0

    @property
    def protected(self) -> bool:
        """Whether the text now stands in code, JSON, markup or a table, where a cut would leave something broken."""
        in_code = bool(self._code or self._mark) or self._is_indented
        return in_code or self._is_data or self._braces > 0 or self._line_opener == "|"

    def read(self, text: str) -> None:
        for character in text:
            if self._mark and character != self._mark[0]:
                self._close_mark(character)
            self.length += 1
            if character.isspace():
                self._gap = self._gap[-_CONTEXT_CHARS:] + character if character != "\n" else "\n"
                if character == "\n" and not self._is_fenced:
                    self._code = ""
            else:
                self._read_visible(character)

    def _read_visible(self, character: str) -> None:
        gap = self._gap
        opens_line = "\n" in gap
        if not self.text_end:
            self._is_data = character in _OPENS_DATA
        elif not self.protected:
            if gap or character >= _FIRST_CJK:
                self.word_end = self.text_end
            if self._ends_sentence(character, opens_line):
                self.sentence_end = self.text_end
        if opens_line:
            self._line_opener = character
            self._is_indented = character not in "-*" and ("\t" in gap or len(gap) > _CODE_INDENT)
        if character in "`~":
            self._mark_opens_line = self._mark_opens_line if self._mark else opens_line
            self._mark += character
        elif character in "{}" and not self._code:
            self._braces = max(0, self._braces + (1 if character == "{" else -1))
        self._last_chars = (self._last_chars + gap + character)[-_CONTEXT_CHARS:]
        self._gap, self.text_end = "", self.length

    def _ends_sentence(self, following: str, opens_line: bool) -> bool:
        if opens_line:
            return self._line_opener != "#" and self._last_chars.rstrip(_CLOSERS)[-1:] not in _CONTINUATIONS
        if self._last_chars[-1] not in _AFTER_WORDS or (following in _AFTER_WORDS and not self._gap):
            return False
        words = self._last_chars.rstrip(_CLOSERS) or " "
        if words[-1] in _WIDE_STOPS:
            return True
        if words[-1] == ".":
            return bool(self._gap) and not _NOT_A_STOP.search(words)
        return words[-1] in "!?" and (bool(self._gap) or following >= _FIRST_CJK)

    def _close_mark(self, following: str) -> None:
        mark, self._mark = self._mark, ""
        if not self._code:
            self._is_fenced = len(mark) >= _FENCE
            self._code = mark if self._is_fenced or mark[0] == "`" else ""
        elif mark.startswith(self._code) and (not self._is_fenced or (self._mark_opens_line and following.isspace())):
            self._code, self._is_fenced = "", False
