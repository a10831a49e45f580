// A made-up support conversation, whose early details a small budget can keep only by summary or recall.

import { language } from "../core/preferences.js";

const BUDGET = 400;

const SAMPLES = {
  en: {
    system: "You are the support assistant of a furniture shop. Be brief and exact.",
    question: "Which gate code did I give you for the courier?",
    lines: [
      "Hello, I am writing about order 48213, the oak desk.",
      "I have order 48213 here: one oak desk, 140 cm, paid on Monday. How can I help?",
      "The courier will need the gate code. It is 7741, and the lift is on the left.",
      "Noted on the delivery slip: gate code 7741, lift on the left.",
      "Can it come on Friday morning instead of Thursday?",
      "Yes. It is now booked for Friday between 8 and 12, at no extra charge.",
      "Does it arrive assembled, or will I need tools?",
      "The legs come separately. Four bolts and a key are in the box, and it takes about ten minutes.",
      "How should I look after the oiled surface?",
      "Wipe it with a damp cloth, dry it at once, and oil it again about twice a year.",
      "Is there a chair that suits it? I sit for most of the day.",
      "The mesh task chair has adjustable arms and back support, and its arms fit under this desk.",
      "Which colours does that chair come in?",
      "Graphite, sand and moss green. Sand is out of stock until next month.",
      "What if I order the chair and find it uncomfortable?",
      "You can return it within 30 days. We collect it for free if you keep the packaging.",
      "I also need a lamp that does not take up much room.",
      "The clamp lamp fixes to the desk's edge, and has three levels of warm light.",
      "Would the clamp leave a mark on the oak?",
      "It has felt pads on both sides, so it will not if you tighten it by hand.",
      "Can I have the invoice made out to my company?",
      "Yes. Add the company's name and tax number under Billing, and a new invoice is sent within an hour.",
      "How long is the warranty on the desk?",
      "Five years on the frame and top. Scratches and water rings are not covered.",
      "Will the courier take my old desk away?",
      "Yes, for a fee of 20 dollars, if it is taken apart and waiting by the door.",
      "Is there a tray for cables that fits underneath?",
      "The 80 cm steel tray fits the holes that are already drilled at the back.",
      "Do I earn points on this order?",
      "You do: 420 points, which are added two weeks after delivery and last a year.",
    ],
  },
  zh: {
    system: "你是一家家具店的客服助手。回答要简短、准确。",
    question: "我之前给快递员留的门禁密码是多少？",
    lines: [
      "你好，我想问一下订单 48213，那张橡木书桌。",
      "已查到订单 48213：橡木书桌一张，140 厘米，周一已付款。请问需要什么帮助？",
      "快递员进小区要门禁密码，是 7741，电梯在左手边。",
      "已写在配送单上：门禁密码 7741，电梯在左侧。",
      "能不能把周四改成周五上午送？",
      "可以，已改为周五 8 点到 12 点之间送达，不另收费。",
      "送来是装好的吗？要不要自己准备工具？",
      "桌腿需要自己装。箱内有四颗螺栓和一把扳手，大约十分钟就能装好。",
      "木蜡油的桌面平时怎么保养？",
      "用微湿的布擦拭后马上擦干，每年补涂两次木蜡油即可。",
      "有没有配套的椅子？我每天要坐很久。",
      "推荐网布办公椅，扶手和腰托都能调节，扶手也能推进这张桌子下面。",
      "那把椅子有哪些颜色？",
      "有石墨灰、沙色和苔绿三种。沙色要到下个月才有货。",
      "如果买了椅子坐着不舒服怎么办？",
      "30 天内可以退货。保留原包装的话，我们免费上门取件。",
      "我还想要一盏不占地方的台灯。",
      "夹式台灯可以固定在桌沿，有三档暖光。",
      "夹子会不会在橡木上留下印子？",
      "夹子两侧都有毛毡垫，用手拧紧就不会留印。",
      "发票可以开公司抬头吗？",
      "可以。在“发票信息”里填写公司名称和税号，一小时内会重新开具。",
      "书桌保修多久？",
      "桌架和桌面保修五年，划痕和水渍不在保修范围内。",
      "送货时能把我的旧桌子带走吗？",
      "可以，收费 100 元，请提前拆好放在门口。",
      "有没有能装在桌子下面的理线架？",
      "80 厘米的钢制理线架正好对上桌子后侧的预留孔。",
      "这个订单有积分吗？",
      "有 420 积分，签收两周后到账，有效期一年。",
    ],
  },
};

export function sampleHistory() {
  const { lines, ...rest } = SAMPLES[language()];
  return {
    ...rest,
    budget: BUDGET,
    messages: lines.map((content, place) => ({ role: place % 2 ? "assistant" : "user", content })),
  };
}
