"""A file that is not Unicode is read as Western Windows or as it declares, and never silently."""

import csv

import pytest

from tests.datasets import scenes
from tests.datasets.scenes import alarms, finding
from weightport import WeightportError
from weightport.datasets.loading import check_dataset


def resaved(path, name, encoding, start=""):
    path.write_bytes((start + path.read_text().replace("cat", name)).encode(encoding))
    return path


@pytest.mark.parametrize(
    ("name", "encoding", "read_as"),
    [("kość", "cp1250", "koœæ"), ("kuş", "cp1254", "kuþ"), ("Größe", "cp1252", "Größe")],
)
def test_a_code_page_gets_a_note_with_the_encoding_and_the_names_as_read(tmp_path, name, encoding, read_as):
    path = resaved(scenes.csv(tmp_path), name, encoding)

    checked = check_dataset(tmp_path)

    note = finding(checked, "text-encoding")
    assert (note.severity, note.where, alarms(checked)) == ("note", path.name, {})
    assert "windows-1252" in note.message
    assert note.evidence == (f"class names as read: {read_as}",)


def test_the_note_names_the_encoding_that_xml_declares(tmp_path):
    path = resaved(scenes.voc(tmp_path), "kość", "cp1250", '<?xml version="1.0" encoding="windows-1250"?>')

    note = finding(check_dataset(path), "text-encoding")

    assert "windows-1250" in note.message
    assert note.evidence == ("class names as read: kość",)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32"])
@pytest.mark.parametrize("name", ["€", "kość", "猫", "ééé"])
def test_even_a_very_short_unicode_file_is_read_without_a_note(tmp_path, name, encoding):
    scenes.yolo(tmp_path, config=None)
    (tmp_path / "classes.txt").write_bytes(f"a\n{name}\n".encode(encoding))

    checked = check_dataset(tmp_path)

    assert checked.dataset.classes == ("a", name)
    assert not {"text-encoding", "similar-class-names"} & {one.rule for one in checked.findings}


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_an_empty_label_file_is_read_in_silence(tmp_path, caplog, encoding):
    scenes.yolo(tmp_path).write_text("", encoding)

    assert alarms(check_dataset(tmp_path)) == {}
    assert not caplog.records


def test_a_huge_cell_is_read_and_the_csv_module_is_left_as_it_was(tmp_path):
    before = csv.field_size_limit()
    path = resaved(scenes.csv(tmp_path), "x" * (before + 1), "utf-8")

    assert check_dataset(path).annotations.counts()[1] == 5
    assert csv.field_size_limit() == before


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ('{"images": [{"file_name": "a\\"b', "cut short"),
        ('{"images": ["a" "b"]}', "line 1, column 17"),
        ('{"images": []} {}', "more follows the first JSON value"),
    ],
)
def test_a_fault_in_json_is_told_from_its_place(tmp_path, text, cause):
    with pytest.raises(WeightportError, match=cause):
        check_dataset(scenes.write(tmp_path / "labels.json", text))
