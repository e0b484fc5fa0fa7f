"""Source → partial sketches → merged sketches. It knows the sketch protocol, not the algorithms.

On the driver: `source` opens the input, `columns` resolves names, `rows` picks the route (with
`jvm` or `listing` to plan a scan), and `run` drives the jobs. In tasks: `reader` decodes Parquet
and `fold` feeds the sketches. What runs in tasks imports nothing from Spark SQL.
"""
