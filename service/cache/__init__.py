"""The response cache: answers a repeated question without calling the model.

A turn enters at `responses`. `eligibility` and `keys` say whether it may be cached and with whom it shares, and
`entries` finds the same text. Failing that, `semantic` gets near questions from `indexes`, and `decision` judges them
with `guards` (do the questions differ?) and `agreement` (do their answers concur?). `audits` checks hits afterwards.
"""
