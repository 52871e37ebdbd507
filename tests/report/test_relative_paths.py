from firstfault.model.fault import Note
from firstfault.report.rows import listed


def test_a_note_names_a_line_under_the_working_folder_relative_to_it(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    notes = [Note(f"allocated at {tmp_path}/a.py:3"), Note(f"allocated at /other{tmp_path}/a.py:3")]
    assert [row.text for row in listed("buffer", notes, 2)] == ["allocated at a.py:3", notes[1].text]
