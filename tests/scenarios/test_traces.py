"""Traces of arrivals, as logs and spreadsheets save them."""

import contextlib
import csv
from datetime import datetime

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from m3e_env import InputError, Scenario, Tenant
from m3e_env.files.trace import read_trace

STAMPS = "TIMESTAMP,tokens\n2023-11-16 23:59:59.5,10\n2023-11-17 00:00:00.0,8\n2023-11-17 00:00:01.75,27\n"


@pytest.fixture(scope="module")
def read(tmp_path_factory):
    path = tmp_path_factory.mktemp("trace") / "t.csv"

    def read(text, column=None):
        path.write_bytes(text if isinstance(text, bytes) else text.encode())
        return read_trace(path, column)

    return read


@pytest.mark.parametrize(
    "text",
    [
        "0\n0.5\n2.25\n",
        "time\n2.25\n0\n0.5",
        "time\n0\n0,5\n2,25\n",
        "when\n0\n0.5\n2.25\n",
        "id,Arrival (ms)\n1,0\n2,500\n3,2250\n",
        'id,arrivalTimeUs\n1,0\n2,"500,000"\n3,"2,250,000"\n',
        "ms since start\n0\n500\n2250\n",
        "# time,size\n0,1\n0.5,1\n2.25,1\n",
        "id;time_s\n1;0\n2;0,5\n3;2,25\n",
        "id\ttime\n1\t0\n2\t0.5\n3\t2.25\n",
        "id time\n1 0\n2 0.5\n3 2.25\n",
        "Arrivals\nExported,2024-01-02 10:00:00\n\nid,time\n1,0\n# a pause\n2,0.5\n,\n3,2.25\n",
        "timestamp\n1700000000.25\n1700000000.75\n1700000002.5\n",
        "timestamp\n1700000000250\n1700000000750\n1700000002500\n",
        "time_ns\n1700000000250000001\n1700000000750000001\n1700000002500000001\n",
        STAMPS,
        STAMPS.encode("utf-16"),
        STAMPS.partition("\n")[2],
        STAMPS.replace("TIMESTAMP", "seen"),
        STAMPS.replace(",", ";").replace(".", ","),
        STAMPS.replace("2023-11-16", "16.11.2023").replace("2023-11-17", "17.11.2023"),
        STAMPS.replace("2023-11-1", "2023/01/0"),
        STAMPS.replace("TIMESTAMP", "date,time").replace(" ", ","),
        "t\n11/16/2023 11:59:59.5 PM\n11/17/2023 12:00:00 AM\n11/17/2023 12:00:01.75 AM\n",
        "t\n2023-11-16T12:00:00Z\n2023-11-16T13:00:00.5+01:00\n2023-11-16T12:00:02.25Z\n",
        "t\n18:00:00\n18:00:00.5\n18:00:02.25\n",
    ],
    ids=lambda text: ascii(text[:30]),
)
def test_each_form_gives_the_same_times(read, text):
    assert read(text) == (0, 0.5, 2.25)


def test_plain_times_count_from_zero_and_a_column_can_be_named(read):
    assert read("time,done (ms)\n5,7000\n6,8000\n") == (5, 6)
    assert read("time,done (ms)\n5,7000\n6,8000\n", "Done (ms)") == (7, 8)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("time\n", "line 1: no rows of data"),
        ("time\nsoon\n1\n", "line 2, column 1: the time must be a number"),
        ("time\n1\n-2\n", "line 3, column 1: the time must be from 0"),
        ("id,time\n1,2\n3\n", "line 3: the row has 1 cells, not 2"),
        ("1,2\n3,4\n", "line 1: no column of times"),
        ("time,arrival\n1,2\n", "line 1: several columns"),
        ("time (min)\n1\n", "must be in s, ms, us or ns"),
        ("time\n1,250\n", "line 2, column 1: .*ambiguous"),
        ("timestamp\n45246.76\n45246.77\n", "line 2, column 1: .*a spreadsheet's date"),
        ("timestamp\n17:04.0\n17:04.1\n", "line 2"),
        ("t\n01/02/2024 23:00:00\n02/02/2024 01:00:00\n", "line 3: .*the day or the month first"),
        ("t\n23:59:59\n00:00:01\n", "line 3: .*on the next day"),
        (STAMPS.replace(".75", "Z"), "line 4: .*a date or a zone"),
        (STAMPS + "Total,45\n", "line 5: .*a row of totals"),
        ("id,time\n1,2\n2,3\nTotal,5\n", "line 4: .*a row of totals"),
        (STAMPS + "later,45\n", "line 5: 'later' is not a whole timestamp"),
        ("interarrival_ms\n5\n3\n", "line 1: .*lengths of time"),
        ("time\n1\n2\ntime\n3\n", "line 4, column 1: the time must be a number"),
    ],
    ids=lambda text: ascii(text[:24]),
)
def test_a_fault_gets_file_line_and_cause(read, text, message):
    with pytest.raises(InputError, match=rf"t\.csv, .*{message}"):
        read(text)


@settings(max_examples=400)
@given(
    st.sampled_from(
        [STAMPS, "id;time_ms\n1;0\n2;0,5\n", "t\n11/16/2023 11:59:59 PM\n11/17/2023 1:00:00 AM\n"]
    ),
    st.floats(0, 1),
    st.integers(0, 12),
    st.text('",;:./+-\t\n #09eTZ', max_size=4),
)
def test_a_damaged_trace_gives_times_or_a_message(read, text, place, length, insert):
    start = int(place * len(text))
    with contextlib.suppress(InputError):
        times = read(text[:start] + insert + text[start + length :])
        assert 0 <= times[0] <= times[-1] <= 1e30


def test_a_whole_real_trace_builds(shared_data):
    path = shared_data / "traces" / "AzureLLMInferenceTrace_code.csv"
    with path.open() as stream:
        moments = [
            datetime.strptime(row[0][:26], "%Y-%m-%d %H:%M:%S.%f") for row in list(csv.reader(stream))[1:]
        ]
    instance = Scenario([Tenant("code", "resnet50", trace=path, speedup=10)]).instance("S2")
    assert (len(instance.requests), instance.num_jobs) == (8819, 8819 * 54)
    expected = [(moment - moments[0]).total_seconds() * 1e8 for moment in moments]
    assert [request.arrival for request in instance.requests] == pytest.approx(expected, rel=1e-12)
