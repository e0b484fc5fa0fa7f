"""Ports for the servers that tests start."""

from ephemeral_port_reserve import reserve


def free_port():
    """Return a loopback port that the system gives to nobody else for a minute.

    A port that was merely free could go to any process that asks for one, such as a Spark worker,
    before the server has started.
    """
    return reserve("127.0.0.1")
