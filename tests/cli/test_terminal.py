import io

from hypothesis import given, settings
from hypothesis import strategies as st
from rich.cells import cell_len

from rota.cli.terminal import Terminal

IDS = st.integers(1, 80).map(lambda length: "a" * length)
WORDS = st.builds(str.__mul__, st.sampled_from(["電池", "é", '{"k":1}', "🔋"]), st.integers(1, 50))
TEXTS = st.lists(WORDS | st.just("in 3d,"), max_size=4).map(" ".join)


def table(rows, notes=()):
    stream = io.StringIO()
    Terminal(stream, {"COLUMNS": "80"}).table(["x"] * len(rows[0]), rows, notes=notes)
    return stream.getvalue()


@settings(max_examples=100, derandomize=True, deadline=None, database=None)
@given(st.lists(st.tuples(IDS, TEXTS, IDS, TEXTS), min_size=1, max_size=3), TEXTS)
def test_any_table_fits_keeps_its_ids_whole_and_loses_no_text(rows, note):
    shown = table(rows, [note])
    assert max(map(cell_len, shown.splitlines())) <= 80
    assert {row[n] for row in rows for n in (0, 2)} <= set(shown.split())
    written = "".join([note, *(cell for row in rows for cell in row)])
    assert sorted("".join(shown.replace("X", "").split())) == sorted(written.replace(" ", ""))


def test_an_id_or_a_url_wider_than_the_screen_has_a_line_to_itself():
    long_id, url = "a" * 128, "https://example.com/?q=" + "é" * 90
    assert {long_id, url} <= set(table([("now", long_id, url)]).splitlines())


def test_one_long_word_does_not_cramp_every_other_row():
    def row(name, schedule):
        return name, schedule, "scheduled", "succeeded, 4s ago", "27 Dec 19:45 UTC, in 24h", "+" * 8

    rows = [row("a" * 46, "Daily, America/Argentina/Buenos_Aires"), row("digest", "Every 7 days")]
    assert "27 Dec 19:45 UTC," in table(rows).splitlines()[-2]
