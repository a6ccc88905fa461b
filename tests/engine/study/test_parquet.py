import pyarrow as pa
import pyarrow.parquet as pq
from hypothesis import given
from hypothesis import strategies as st

from engine.study.parquet import GrowingFile

SCHEMA = pa.schema({"reading_id": pa.string(), "n": pa.int64()})


@given(st.lists(st.tuples(st.integers(1, 50), st.booleans(), st.booleans()), min_size=1, max_size=25))
def test_every_earlier_footer_still_reads_its_own_rows(tmp_path_factory, steps):
    path = tmp_path_factory.mktemp("table") / "a.parquet"
    file, footers, count = GrowingFile(path, SCHEMA, {}), [], 0
    for size, compact, restart in steps:
        if restart and count:
            (file := GrowingFile(path, SCHEMA, {})).take_over()
        numbers = range(count, count := count + size)
        file.groups.append(pa.table([list(map(str, numbers)), numbers], schema=SCHEMA))
        file.write(compact)
        footers.append((pq.read_metadata(path), count))
    for footer, count in footers:
        with pq.ParquetFile(path, metadata=footer) as reader:
            assert reader.read().to_pydict() == {"reading_id": list(map(str, range(count))), "n": list(range(count))}
