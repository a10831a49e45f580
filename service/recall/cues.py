"""Cues: words and marks which suggest that a sentence states something about its writer that will matter later.

Cues only raise or lower a rank. A language that is missing here still has its question marks, digits and matches.
"""

import re
from enum import IntEnum
from functools import reduce
from itertools import repeat
from operator import or_
from typing import NamedTuple

from service.search.terms import words_of


class Cue(IntEnum):
    """Bits, which combine as plain integers."""

    QUESTION = 1
    NUMBER = 2
    SELF = 4
    """The first person."""
    LIMIT = 8
    """A rule, a refusal, a taste or a condition of health."""
    CHANGE = 16
    """Something is no longer as it was."""
    TIME = 32
    REQUEST = 64
    """It addresses the listener: a wish for this reply, thanks or praise."""


_WORDS = {
    Cue.NUMBER: "two three four five six seven eight nine ten eleven twelve twenty twice dozen hundred thousand",
    Cue.SELF: """
        i my mine we our us ich mein meine meinen meinem meiner wir uns unser unsere unseren je j mon ma mes nous
        notre nos yo mi mis soy tengo estoy nuestro nuestra somos tenemos eu meu minha sou tenho nosso nossa io
        mio mia sono ho nostro nostra ik mijn wij onze jag min mitt jestem mam mój moja moje mojej nasz nasza ben
        benim biz bizim я меня мой моя моё мои моего моей мы нас наш наша наши нашу мене мій أنا نحن لدي عندي אני
        שלי मैं मेरा मेरी मेरे मुझे हम हमारा हमारी saya aku kami tôi""",
    Cue.LIMIT: """
        always never only must cannot t not no avoid without prefer preference rather dislike hate love refuse
        strictly favorite favourite allergic allergy intolerant diagnosed afraid budget limit deadline immer nie
        niemals nur muss darf nicht kein keine ohne lieber allergisch toujours jamais seulement dois doit pas ni
        sans préfère allergique siempre nunca solo sólo debe sin prefiero alérgico alérgica sempre não sem prefiro
        mai non senza preferisco altijd nooit niet geen zawsze nigdy tylko bez asla sadece değil yok всегда
        никогда только нельзя не нет без аллергия دائما أبدا فقط لا हमेशा कभी नहीं selalu tidak jangan không""",
    Cue.CHANGE: """
        now actually instead anymore longer changed change moved switched renamed postponed cancelled canceled
        updated correction quit jetzt inzwischen geändert umgezogen verschoben maintenant désormais
        finalement changé déménagé reporté ahora cambiado mudado agora mudei mudou adesso cambiato verhuisd teraz
        jednak artık değişti теперь переехали переехал переехала перенесли изменился الآن انتقلنا تغير अब बदल
        sekarang pindah""",
    Cue.TIME: """
        yesterday today tonight tomorrow ago last next recently since days week weeks weekend month months year
        years monday tuesday wednesday thursday friday saturday sunday january february march april june july
        august september october november december""",
    Cue.REQUEST: """
        you your please thanks thank danke bitte merci gracias obrigado obrigada grazie dziękuję teşekkürler
        спасибо пожалуйста شكرا धन्यवाद""",
}
_UNSPACED = {
    Cue.QUESTION: "吗 什么 哪 多少 怎么 ですか ますか 까요 나요 ไหม อะไร",
    Cue.SELF: "我 咱 私 僕 うち 弊社 저는 제가 나는 내가 우리 저희 ฉัน ผม เรา",
    Cue.LIMIT: """不能 不要 不许 不吃 不了 必须 一律 只能 喜欢 讨厌 过敏 预算 禁止 必ず 苦手 嫌い ません アレルギー 予算
        항상 절대 없어 없습 싫어 알레르기 예산 ไม่ ห้าม แพ้""",
    Cue.CHANGE: "现在 改成 改到 改为 换 搬 取消 引っ越 変わ 変更 になりました 이제 바뀌 이사 변경 เปลี่ยน ย้าย เลื่อน",
    Cue.TIME: "今天 昨天 前天 明天 后天 上周 下周 周末 上个月 下个月 去年 今年 明年 最近",
    Cue.REQUEST: "你 您 请 帮我 给我 谢谢 ありがとう 감사 고마워 ขอบคุณ หน่อย",
}
"""Found anywhere in a sentence, since these scripts do not set their words apart."""

_BY_WORD = {word: cue.value for cue, listed in _WORDS.items() for word in listed.casefold().split()}
_BY_PHRASE = {phrase: cue.value for cue, listed in _UNSPACED.items() for phrase in listed.split()}
_BY_PHRASE |= dict.fromkeys("?？¿؟", Cue.QUESTION.value)
_PHRASE = re.compile("|".join(map(re.escape, _BY_PHRASE)))
_DIGIT = re.compile(r"\d")
_SENTENCE_END = re.compile(r"[.!?؟।]+\s+|[。！？\n]+\s*")

_WHOLE_FROM = 0.6
"""A statement that is this much of its text takes the rest along: little is saved by cutting it, and sense is lost."""


class Statement(NamedTuple):
    """The part of a text that is most worth keeping, with the cues in it."""

    start: int
    end: int
    cues: int


def cues_in(text: str, words: list[str]) -> int:
    cues = reduce(or_, set(map(_BY_WORD.get, words, repeat(0))), Cue.NUMBER.value if _DIGIT.search(text) else 0)
    if text.isascii():
        return cues | Cue.QUESTION.value if "?" in text else cues
    return reduce(or_, map(_BY_PHRASE.__getitem__, _PHRASE.findall(text)), cues)


def read_sentences(text: str) -> tuple[list[str], list[Statement]]:
    """The text's words, and each of its sentences with its cues."""
    words: list[str] = []
    sentences = []
    start = 0
    for end in (*[found.end() for found in _SENTENCE_END.finditer(text)], len(text)):
        if end > start:
            sentence = text[start:end]
            words += (own := words_of(sentence))
            sentences.append(Statement(start, end, cues_in(sentence, own)))
            start = end
    return words, sentences


def statement_among(sentences: list[Statement]) -> Statement:
    """From the first to the last sentence that tells something. Failing any, those that neither ask nor request."""
    told = [each for each in sentences if not each.cues & Cue.QUESTION]
    plain = [each for each in told if not each.cues & Cue.REQUEST or each.cues & Cue.LIMIT]
    chosen = [each for each in plain if each.cues] or plain or told or sentences
    start, end, length = chosen[0].start, chosen[-1].end, sentences[-1].end
    if end - start >= _WHOLE_FROM * length:
        start, end = 0, length
    return Statement(start, end, reduce(or_, [each.cues for each in chosen]))
