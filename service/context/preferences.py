"""Finds standing preferences about the form of answers, in English and Chinese.

A preference is a clause that tells the assistant how to answer and names a form. Telling it to *answer* in some form is
enough; a weaker verb, or a request about length, also needs a word such as "always". Demands of substance ("always give
me half price") name no form, and reports ("he always answers in French") are not addressed to the assistant.
"""

import re

from service.conversation.frozen import frozen
from service.conversation.messages import Message, text_of

_END_CHARS = 400
"""Read at each end of a message: a paragraph of instructions before or after pasted material."""

_FORMS = {
    "format": (
        r"tables?|tabular|bullets?|bulleted|lists?|json|yaml|xml|csv|html|markdown|latex|plain[ -]text|prose"
        r"|paragraphs|code blocks?|numbered steps|headings",
        r"表格|列表|清单|要点|分点|分条|条列|纯文本|代码块|段落|json|yaml|xml|csv|html|markdown|latex",
    ),
    "language": (
        r"english|chinese|mandarin|cantonese|japanese|korean|spanish|french|german|italian|portuguese|russian|arabic"
        r"|hindi|dutch|polish|turkish|vietnamese|thai|indonesian|swedish|ukrainian|hebrew|greek|czech|danish|finnish"
        r"|norwegian|romanian|hungarian|persian|bengali|urdu|malay|tagalog",
        r"[中英日韩法德俄意泰][文语]|[汉粤]语|(?:西班牙|葡萄牙|意大利|阿拉伯|越南|印尼)[文语]|普通话|[简繁]体字?|文言文",
    ),
    "length": (
        r"short(?:er)?|brief(?:ly|er)?|concise(?:ly)?|terse|succinct(?:ly)?|detail(?:ed)?|words|sentences?",
        r"简短|简洁|简要|精简|详细|一句话|字以?内",
    ),
    "emoji": (r"emojis?|emoticons?", r"表情符号|表情|emoji"),
}
_EN, _ZH = ("|".join(forms[side] for forms in _FORMS.values()) for side in (0, 1))
_TOPICS = {topic: re.compile(rf"(?<![a-z])(?:{en})(?![a-z])|{zh}") for topic, (en, zh) in _FORMS.items()}

_EN_ALWAYS = (
    r"always|never|from now on|from here on(?: out)?|going forward|in (?:the )?future|henceforth|by default"
    r"|(?:every|each) time|at all times|for the rest of (?:this|the|our) \w+|any ?more|no more|stop|switch to"
)
_EN_ANSWERS = r"(?:answers|replies|responses|(?:every|each) (?:answer|reply|response))"
_EN_LEAD = (
    rf"(?:(?:{_EN_ALWAYS}|please|pls|kindly|and|also|but|so|now|ok|okay|actually|just|only|instead|do not|don't|let's"
    r"|(?:can|could|would|will) you|you (?:should|must|need to|have to)|(?:remember|try|be sure|make sure)(?: to| you)?"
    r"|i(?: want| need|'d like| would like|'d prefer| prefer|'d rather)(?: that| it if)? you(?: to)?) )*"
)
_EN_KIND = r"(?:(?:an?|only|just|plain|simple|simplified|traditional|british|american|valid|strict|raw|numbered) )*"
_EN_NAMED = (
    rf"{_EN_KIND}(?:\w+ )?(?:{_EN})(?: (?:points?|format|form|style|objects?))?"
    rf"(?=$| (?:{_EN_ALWAYS}|please|only|and|or|not|with|without|instead|rather|when|whenever|if|unless|because|even"
    r"|in|for (?:all|every|each|your|me)|to me|max|again|where|so)\b)"
)
_EN_IN = rf"(?:as|in|with|without|using|into|under|to) (?:(?:the form of|under|at most|\w+ than|\w+ or) )?{_EN_NAMED}"
_EN_YOUR = rf"(?:(?:all|of|your|the|future) )*{_EN_ANSWERS}"
_EN_FIRM = (
    r"(?:answer|reply|respond|speak|talk|chat|communicate|write back|continue)(?:ing)? (?:(?:to |with )?me )?"
    rf"(?:(?:all )?(?:my )?questions |everything |only |always )*(?:{_EN_IN}|briefly|concisely|succinctly)"
    rf"|speak (?:only )?{_EN_NAMED}"
)
_EN_WEAK = (
    rf"(?:use|using|avoid|no|switch to|stick to|be|keep (?:it|things)) {_EN_NAMED}|(?<=no more ){_EN_NAMED}"
    r"|(?:format|give|write|put|present|show|send|provide|output|return|explain|structure|keep|make|limit)"
    rf" (?:(?:to )?me )?(?:{_EN_YOUR} (?:{_EN_IN}|{_EN_NAMED})|(?:{_EN})(?: \w+)? {_EN_ANSWERS}"
    rf"|(?:(?:it|them|things|everything|(?:the |your )?(?:answer|reply|response|output|results?|data)) )?{_EN_IN})"
    rf"|(?:i(?:'d| would| always| only)? (?:want|need|like|prefer) )?{_EN_YOUR} (?:(?:should|must|to) (?:always )?be )?"
    rf"(?:{_EN_IN}|{_EN_NAMED})|i(?:'d| would)? (?:prefer|want) (?:{_EN}) (?:\w+ )?{_EN_ANSWERS}"
)

_ZH_ALWAYS = (
    r"以后|今后|往后|之后|后面|后续|接下来|从现在(?:开始|起)|一直"
    r"|始终|总是|永远|一律|每次|默认|所有|全部|都|别再|不要再"
)
_ZH_ANSWER = r"回答|回复|答复|作答|答案"
_ZH_LEAD = (
    rf"(?:{_ZH_ALWAYS}|我(?:希望|想让|要求|需要)|麻烦|记得|记住|务必|必须|尽量|统一|直接|还是|可以|能不能|不要|保持|问题|我们|咱们"
    r"|[跟和给对]我|[请你您的也就只要能别改换那 ])*"
)
_ZH_IN = rf"(?:使用|采用|按照|[用以按]) ?(?:简体|繁体|markdown ?)?(?:{_ZH}) ?的?(?:形式|格式|方式)?"
_ZH_END = r"[吧哦啊呀了吗]?(?:好吗|好不好|可以吗|就[行好]|即可)?$"
_ZH_FIRM = (
    rf"{_ZH_IN}来?(?:[跟和给与]我)?(?:进行)?(?:{_ZH_ANSWER}|交流|沟通|对话|聊|说话)"
    rf"|(?:{_ZH_ANSWER})(?:问题)?(?:时|的时候)?{_ZH_LEAD}(?:{_ZH_IN}|分点|分条)"
    rf"|(?:分点|分条)(?:{_ZH_ANSWER})|[说讲](?:{_FORMS['language'][1]}){_ZH_END}"
)
_ZH_WEAK = (
    rf"{_ZH_IN}来?(?:给我)?(?:输出|展示|呈现|显示|列出|整理|解释|写|说|{_ZH_END})|(?:{_ZH})(?:一?[点些]|地)?(?:{_ZH_ANSWER}|{_ZH_END})"
    rf"|(?:{_ZH_ANSWER}){_ZH_LEAD}(?:控制在|不超过)?[\d一二两三五十百]* ?(?:{_ZH})"
)

_FIRM = re.compile(rf"{_EN_LEAD}(?:{_EN_FIRM})|{_ZH_LEAD}(?:{_ZH_FIRM})")
_WEAK = re.compile(rf"{_EN_LEAD}(?:{_EN_WEAK})|{_ZH_LEAD}(?:{_ZH_WEAK})")
_ALWAYS = re.compile(rf"\b(?:{_EN_ALWAYS}|{_EN_ANSWERS})\b|{_ZH_ALWAYS}|^请?(?:{_ZH_ANSWER})")
_ONCE = re.compile(
    r"\b(?:this (?:time|once|one|question)|for now|just once)\b|这一?[次道题个]|本次|下面|以下|一下|[:：]"
)
_SENTENCE = re.compile(r"[^.!?;\n。！？；]+[.!?;。！？；]?")
_CLAUSE_BREAK = re.compile(r"[,:.!?;，：。！？；、]| - |—| and (?=always|never|please|keep|use|answer|reply|respond)")
_MAX_CLAUSE_CHARS = 160
"""Longer than any real instruction. It bounds the patterns' backtracking."""


@frozen
class Preference:
    topic: str
    sentence: str


def message_ends(message: Message) -> str:
    """The start and the end of a message. What lies between in a long one is pasted material."""
    text = text_of(message)
    return text if len(text) <= 2 * _END_CHARS else f"{text[:_END_CHARS]}\n…{text[-_END_CHARS:]}"


def find_preferences(message: Message) -> list[Preference]:
    return [
        Preference(topic, sentence.strip())
        for sentence in _SENTENCE.findall(message_ends(message))
        for topic in _topics(" ".join(sentence.lower().replace("\u2019", "'").split()))
    ]


def _topics(sentence: str) -> list[str]:
    standing = _ALWAYS.search(sentence) is not None
    if not standing and _ONCE.search(sentence):
        return []
    clauses = [clause.strip(" -*")[:_MAX_CLAUSE_CHARS] for clause in _CLAUSE_BREAK.split(sentence)]
    requested = " ".join(each for each in clauses if _FIRM.match(each) or (standing and _WEAK.match(each)))
    return [topic for topic, form in _TOPICS.items() if form.search(requested) and (standing or topic != "length")]
