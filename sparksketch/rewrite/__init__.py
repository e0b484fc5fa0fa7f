"""The user's own query, with its distinct counts, random limits and top-k answered by questions.

`steps` reads Catalyst's analysed plan. Each rule (`counting`, `top` and `samples`) is a function
from that plan to another, in which some steps have questions. No rule runs a job. `pinning`
computes the small parts that can prune those questions. `running` then asks them, and puts each
result in its step's place under the same column ids. On Spark Connect, `text` does the work.
"""
