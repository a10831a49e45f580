"""Words too common to search by, and irregular forms. Other languages rely on inverse document frequency alone."""


def _words(listed: str) -> frozenset[str]:
    return frozenset(listed.split())


STOP_WORDS = _words("""
    a about above after again all also am an and any anything are aren as at be because been before being below
    between both but by can could couldn d did didn do does doesn doing don done down during each either else ever few
    for from further had hadn has hasn have haven having he her here hers herself him himself his how i if in into is
    isn it its itself just let ll m many me might mine more most much must my myself no nor not now of off on once
    only or other our ours ourselves out over own re really s same shall she should shouldn so some something such t
    than that the their theirs them themselves then there these they this those through to too under until up us ve
    very was wasn we were weren what when where whether which while who whom whose why will with would wouldn you your
    yours yourself
    get got go went make made like kind kinds thing things
    bye cool goodbye great hello hey hi nice oh ok okay please sure thank thanks wow yeah yep yes
    remind remember recall mention mentioned tell told say said earlier previous previously
    的 地 得 了 着 过 是 在 有 和 与 及 或 也 都 就 还 又 再 很 太 吗 呢 吧 啊 呀 哦 嗯 么 嘛 啦 哈 我
    你 您 他 她 它 我们 你们 他们 咱们 这 那 这个 那个 这家 那家 这些 那些 这里 那里 这样 哪 哪个 哪些 什么 怎么
    怎样 怎么样 如何 多少 为什么 谁 个 一个 一下 一遍 请 请问 给 把 被 让 对 从 到 为 去 来 想 要 能 会
    可以 不 没 没有 好 好吗 行 谢谢 感谢 多谢 你好 您好 再见 麻烦 帮 帮我 告诉 知道 说 记得 记住 之前 刚才
    以前 上次 然后 但是 因为 所以 如果 还有 就是 明白
""")

# The stemmer knows only regular forms.
BASE_FORMS = {
    form: forms.split("/")[0]
    for forms in _words("""
        become/became begin/began/begun break/broke/broken bring/brought build/built buy/bought catch/caught
        child/children choose/chose/chosen come/came draw/drew/drawn drink/drank/drunk drive/drove/driven
        eat/ate/eaten fall/fell/fallen feed/fed feel/felt fight/fought find/found fly/flew/flown foot/feet
        forget/forgot/forgotten get/got/gotten give/gave/given go/went/gone/goes grow/grew/grown hear/heard hold/held
        keep/kept know/knew/known lead/led learn/learnt leave/left lend/lent lose/lost make/made man/men mean/meant
        meet/met pay/paid person/people ride/rode/ridden run/ran see/saw/seen sell/sold send/sent shoot/shot
        sing/sang/sung sit/sat sleep/slept speak/spoke/spoken spend/spent stand/stood steal/stole/stolen swim/swam
        take/took/taken teach/taught think/thought throw/threw/thrown tooth/teeth understand/understood
        wake/woke/woken wear/wore/worn win/won woman/women write/wrote/written""")
    for form in forms.split("/")
}
