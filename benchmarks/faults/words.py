"""Filler for messages, in English and Chinese, with enough rare words for recall to find something."""

_ENGLISH = """order parcel refund invoice courier address warranty battery charger screen account password coupon
receipt delivery weekend morning office kitchen garden sister manager late broken blue heavy cheap arrived changed paid
lost the a my your was is for with and to"""
_CHINESE = """订单 包裹 退款 发票 快递 地址 保修 电池 屏幕 账户 密码 优惠券 周末 上午 办公室 厨房 经理 已经 还没 收到
修改 付款 我的 请问"""


def sentence(random, words):
    vocabulary, space = (_ENGLISH, " ") if random.random() < 0.5 else (_CHINESE, "")
    return f"{space.join(random.choices(vocabulary.split(), k=words))} {random.randrange(1000, 9999)}"
