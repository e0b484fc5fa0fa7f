import pytest

from sparksketch.spark.jvm import jvm_class, printed


@pytest.mark.classic
@pytest.mark.parametrize("text", ["", "a\nb", "é日" * 300, "🙂x" * 300], ids=len)
@pytest.mark.parametrize("count", [0, 1, 40])
def test_a_collections_text_arrives_whole(spark, text, count):
    items = [text * (n % 3) for n in range(count)]
    sequence = jvm_class(spark, "org.apache.spark.api.python.PythonUtils").toSeq(items)
    assert printed(spark, sequence) == items
