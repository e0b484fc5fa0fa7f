"""The rewrite on Spark Connect, which has no plan to change, so the query's text is changed.

`reader` turns SQLGlot's tree into nodes that the rules in `counting` take. `shown` applies those
rules, `sketch_sql` spells a count's replacement, and `running` has the server check and run it.
"""
