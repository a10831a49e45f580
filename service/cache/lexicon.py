"""What the cache knows of English and Chinese. A word that is not listed counts as meaning, which errs to a miss."""


def _words(listed: str) -> frozenset[str]:
    return frozenset(listed.split())


def _groups(listed: str) -> list[list[str]]:
    return [group.split("/") for group in listed.split()]


# Only words that have no meaning of their own. A verb such as "tell" or "help" is dropped only within `COURTESIES`.
FILLERS = _words("""
    a an the i me my mine myself we us our you your it its this that these those there here am is are was were be been
    being do does did doing done have has had having can could may might will would shall should to of for in at on by
    as into onto with about from so and then just really actually exactly some any
    的 地 得 了 着 是 在 有 吗 呢 吧 啊 呀 哦 嘛 啦 么 我 你 您 我们 你们 咱们 请 请问 一下 想 想要 要 需要 能 能够 可以
    可 会 该 应该 才 才能 这 这个 那 那个 个 把 将 从 到 给 向 往 进行 是否 能否 可否 自己 大概 一般 到底
""")

# Greetings and polite frames, where they open or close a clause.
COURTESIES = r"""
    (?:^|(?<=[.?!,。]))(?:\ ?(?:
        (?:hi|hello|hey|please|kindly|thanks|thank\ you)\b
        |(?:(?:can|could|would|will)\ you\ (?:please\ )?)?(?:tell\ me|help\ me|let\ me\ know|explain)\b
        |do\ you\ know\b|i(?:'m|\ am|\ was)?\ wonder(?:ing)?\b
        |i(?:'d\ like|\ would\ like|\ want|\ need)\ to(?:\ know)?\b
        |(?:你好|您好|谢谢)(?=\W|$|请|我)|麻烦(?:你|您)?|请?(?:告诉我|帮我|帮忙)|我?想(?:知道|问)
    ))+
    |(?<=\ you\ )please\b|\ please(?=[.?!]|$)
"""

PLEASANTRIES = _words("""
    please kindly hi hello hey thanks thank tell know let like want need help able possible way explain go get got
    getting take takes 麻烦 你好 您好 谢谢 帮 帮忙 帮我 告诉 知道
""")
"""Left out when answers are compared. In a question they count."""

WISHES = _words("need want")
"""Fillers after "I" or "we" alone."""

HAN_ASKING = _words("怎么 什么 为什么 何时 哪里 哪个 哪些 谁 多少 多久")
ASKING = _words("how what which why when where who whose much mani") | HAN_ASKING
MEASURES = _words("long big far old fast often soon")

NEGATIONS = _words("not no never none nothing nobody nowhere neither nor without unable except excluding non")
HAN_NEGATIONS = "不没无未别非勿否"
NOT_NEGATIONS = _words(
    "非常 非常感谢 是否 能否 可否 区别 差别 特别 分别 级别 类别 性别 识别 别人 别的 未来 不过 无论 不同"
)

_COUNTING = """
    zero one two three four five six seven eight nine ten eleven twelve thirteen fourteen fifteen sixteen seventeen
    eighteen nineteen twenty
"""
# "One" is more often a pronoun; against any other number it still differs.
NUMBER_WORDS = {word: str(value) for value, word in enumerate(_COUNTING.split()) if word != "one"}
EXACT_WORDS = _words("""
    thirty forty fifty sixty seventy eighty ninety hundred thousand million billion dozen half third fourth fifth sixth
    seventh eighth ninth tenth monday tuesday wednesday thursday friday saturday sunday january february march april
    june july august september october november december tomorrow
""")
HAN_NUMERALS = "零一二两三四五六七八九十百千万亿半"
NOT_NUMERALS = _words("一下 一些 一般 一直 一定 一样 一起 一个 一点 万一 统一 十分 千万")

# The first word stands for the others. Only words that can always replace each other in a question belong here.
SYNONYMS = _groups("""
    buy/bought/purchase change/modify begin/start pay/paid quick/quickly send/sent find/locate lose/lost get/got
    forget/forgot/forgotten sell/sold steal/stole/stolen choose/chose/select make/made give/gave take/took what/which
    to/into/onto i/me we/us he/him they/them withdraw/withdrew cancel/cancellation big/large often/frequently
    怎么/如何/怎样/咋/怎么样 什么/啥 为什么/为何/为啥 哪里/哪儿/哪/何处 修改/更改/变更/改 购买/买/选购
    账户/账号/帐号/帐户 登录/登陆 重置/重设 查询/查 关闭/关掉/关上 删除/删掉/删 忘记/忘/忘掉
    运费/邮费 付款/支付 退款/退钱 使用/用 到/至
""")

# Written as one word before the text is split.
PHRASES = {
    "can't": "can not",
    "cant": "can not",
    "cannot": "can not",
    "won't": "will not",
    "wont": "will not",
    "log in": "login",
    "sign in": "login",
    "log out": "logout",
    "sign out": "logout",
    "-free": " not",
    "取消订阅": "退订",
    "check-in": "checkin",
    "check-out": "checkout",
    "how come": "why",
    "go about": "",
    "is it possible to": "can i",
    "able to": "",
    **{f"{what} the {way} to": "how to" for what in ("what's", "what is") for way in ("way", "best way", "process")},
    "what are the steps to": "how to",
    "多长时间": "多久",
    "什么时候": "何时",
    "什么地方": "哪里",
    "价格是多少": "多少钱",
    "怎么办": "怎么",
}

# Each group is a set of alternatives, whose sides are parted by "/"; a side may have several words, joined by "+".
CONTRASTS = _groups("""
    on+enable+activate+start+resume+begin/off+disable+deactivate+stop+pause+mute+end
    open+create/close+delete+terminate
    add+include+attach/remove+delete+exclude+detach
    increase+raise+higher+more+up+extend/decrease+reduce+lower+less+fewer+down
    maximum+max+most+highest+largest+biggest+longest+upper/minimum+min+least+lowest+smallest+shortest+lower
    buy/sell/rent send/receive deposit/withdraw lend/borrow login/logout checkin/checkout
    in+inside/out+outside before/after
    first+earliest+oldest/last+latest+newest early/late previous+last/next above+over/below+under show/hide
    accept+approve+allow/reject+decline+deny+refuse+block join/leave arrive+arrival/depart+departure win/lose
    best/worst better/worse good/bad cheap+cheapest+cheaper/expensive fast+faster+fastest/slow+slower+slowest high/low
    big+bigger/small+smaller long/short hot+warm/cold new/old true/false right/left public/private
    domestic+local/international+foreign+abroad
    temporary+temporarily/permanent+permanently success+successful+succeed/fail+failure safe/dangerous light/dark
    push/pull plus/minus multiply/divide required+mandatory/optional automatic+automatically/manual+manually
    adult/child+children+kid male+man+men/female+woman+women north/south/east/west today/yesterday
    morning/afternoon/evening+night weekday/weekend spring/summer/autumn/winter
    hourly+hour/daily+day/weekly+week/monthly+month/yearly+annual+year red/green/blue/black/white/yellow
    开+启/关+闭+停+禁 买/卖+售 入+进/出 存+充/取+提 收/发+寄+付 增+加+添+涨+升/减+删+降+跌+除 上/下 前/后 高/低 大/小
    多/少 早/晚 新/旧 快/慢 长/短 内/外+际 左/右 冷/热 男/女 借/还 赢/输 好/坏+差 贵/宜 显/隐 功/败 东/南/西/北
    今/明/昨 天+日/周/月/年 绑+锁+冻+注/解+销 订+购/退 允+同/拒+禁 红/绿/蓝/黑/白/黄
""")

# Either of these alone, or two different ones on the same stem, make a word's opposite: unlock, import and export.
OPPOSING_PREFIXES = tuple(_words("un dis de non in im ex en il ir anti mis up down over under out on off pre post"))

# What a yes-or-no question asks, which its fillers alone may carry: "can I", "must I", "did I".
MOODS = {
    "must": r"^(?:should|must|do (?:i|we) (?:need|have to))\b|(?:需要|必须|应该|要).*吗|要不要|需不需要",
    "past": r"^(?:did|was|were|has|have)\b|[了过]吗",
    "will": r"^will\b|会.*吗",
    "can": r"^(?:(?:can|could|may) (?:i|we)|is it possible|am i able)\b|(?:可以|能).*吗|能不能|可不可以|能否|可否",
}

OWNERS = {"my": "asker", "our": "asker", "我": "asker", "我们": "asker"} | dict.fromkeys(
    ("your", "你", "您", "你们"), "us"
)

# Fillers that may come and go, but not replace one of another group: pay for a card, pay with a card.
RELATIONS = _groups("""
    with/by for/of/about to from in/at/on need/want have/has/had 有 要/想要/需要 在 到/给/向/往 从
""")

SOURCE_MARKS = _words("from 从 由")
TARGET_MARKS = _words("to 到 往 向 给")

# What points at something said before, or asks about the person who asks.
POINTING = r"""
    \b(?:it|its|that|this|these|those|they|them|their|he|him|his|she|her|one|ones|same|such|above|earlier
    |previous(?:ly)?|again|else|more|another|other|instead|also|too|former|latter|said|say|mentioned|told|discussed|remember
    |recall|remind|conversation|chat|summari[sz]e|summary|recap|continue|elaborate|rephrase|translate|shorter|longer
    |simpler|example|we|our|recommend|suggest|should|now|so|then|but|first|second|third|last|next
    |both|either|option|total|just)\b
    |^(?:and|or|yes|no|ok|okay)\b|\b(?:what|how)\ about\b|\bthere\W*$|\b(?:am|did|was|have)\ i\b|\b(?:for|about)\ me\b
    |\b(?:what|which|who|when|where|how\ \w+)(?:'s|\ is|\ are|\ was|\ were)\ my\b
    |\b(?:what|which|who|where)\b.*\bdo\ i\b
    |这|那|它|他|她|该|此|其|上面|上述|以上|前面|刚|之前|上次|还有|另|别的|再|也|继续|然后|所以|但是|同样|一样|换成|换个
    |记得|说过|说的|提到|总结|翻译|详细|举例|例子|推荐|建议|适合我|我们|咱们|现在|一共|总共|第[一二三]|最后
    |我(?:叫|是|住|喜欢)|我的.*(?:什么|多少|哪|谁|几)|^.{1,8}呢\W*$
"""

# Set phrases in which those words point at nothing.
NOT_POINTING = r"\b(?:is it (?:possible|safe|ok)|(?:does|will|would) it (?:take|cost) (?:to|for))\b|应该"

OPENS_A_QUESTION = r"(?:how|what|which|why|when|where|who|can|could|do|does|is|are|will)\b"
