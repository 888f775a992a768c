"""CSV files of boxes, as tools and spreadsheets write them."""

import pytest

from tests.datasets import scenes
from tests.datasets.scenes import (
    alarms,
    finding,
    scene_of,
    write,
)
from weightport import WeightportError
from weightport.datasets.loading import check_dataset


@pytest.mark.parametrize(
    "text",
    [
        "Pets, March\n\nFile Name;Class;X min (px);Y min;X max;Y max\na.jpg;cat;10;20;60,5;80\n;;;;;\n",
        'sep=,\nimage,label,x,y,width,height\na.jpg,cat,10,20,"50,5",60\n',
        "image_id\twidth\theight\tbbox\tlabel\na\t200\t160\t[10, 20, 50.5, 60]\tcat\n",
        "C:\\pets\\a.jpg,10,20,60.5,80,cat\n",
        "a.jpg,1.0E+01,20,6.05e1,80,cat\n",
        "label_name|cx|cy|w|h|image_name\ncat | 35.25 | 50 | 50.5 | 60 | a.jpg\n",
        ",path,x0,y0,x1,y1,name\n0,a.jpg,10,20,60.5,80,cat\n,path,x0,y0,x1,y1,name\n",
        "ImageID,LabelName,XMin,XMax,YMin,YMax,IsGroupOf\na,cat,0.05,0.3025,0.125,0.5,0\n",
    ],
)
def test_tables_of_boxes_as_tools_and_spreadsheets_write_them(tmp_path, text):
    checked = check_dataset(write(scenes.csv(tmp_path), text))
    assert (scene_of(checked.dataset), alarms(checked)) == ({"a.jpg": [("cat", 10, 20, 60.5, 80)]}, {})


@pytest.mark.parametrize(
    ("cell", "other", "value"), [("1.234", "7,5", 1234), ("1,234", "7,5", 1.234), ("1,234", "7.5", 1234)]
)
def test_the_rest_of_a_table_settles_what_a_separator_means(tmp_path, cell, other, value):
    path = write(tmp_path / "t.csv", f"file;class;xmin;ymin;xmax;ymax\na.jpg;cat;0;{other};{cell};80\n")
    assert check_dataset(path).annotations.dataset.objects.boxes.tolist() == [[0, 7.5, value, 80]]


@pytest.mark.parametrize("cell", ["1.234", "1,234"])
def test_a_separator_that_nothing_settles_is_refused(tmp_path, cell):
    path = write(tmp_path / "t.csv", f"file;class;xmin;ymin;xmax;ymax\na.jpg;cat;0;7;{cell};80\n")
    with pytest.raises(WeightportError, match=r"line 2.*thousands or decimals"):
        check_dataset(path)


def test_unquoted_decimal_commas_are_not_misread(tmp_path):
    path = scenes.csv(tmp_path)
    checked = check_dataset(write(path, path.read_text().replace("60.5", "60,5")))
    assert (
        "line 2 in labels.csv: it has 9 cells for 8 columns"
        in finding(checked, "unreadable-annotations").items[0]
    )


def test_a_column_that_may_hold_the_class_is_not_passed_over_in_silence(tmp_path):
    path = scenes.csv(tmp_path)
    checked = check_dataset(write(path, path.read_text().replace("class", "species")))
    assert finding(checked, "annotation-source").items == ("labels.csv: species",)


def test_width_and_height_beside_corners_may_be_the_boxs(tmp_path):
    text = "file,class,xmin,ymin,xmax,ymax,width,height\na.jpg,cat,10,20,60,80,50,60\n"
    assert alarms(check_dataset(write(scenes.csv(tmp_path), text))) == {}


def test_a_quote_that_is_never_closed_does_not_swallow_the_table(tmp_path):
    path = scenes.csv(tmp_path)
    with pytest.raises(WeightportError, match="quote in line 4 that is never closed"):
        check_dataset(write(path, path.read_text().replace("dog,110", '"dog,110')))


def test_two_stray_quotes_do_not_swallow_the_rows_between(tmp_path):
    path = scenes.csv(tmp_path)
    text = path.read_text().replace("dog,110", '"dog,110').replace("cat,140", 'cat",140')
    (item,) = finding(check_dataset(write(path, text)), "unreadable-annotations").items
    assert item.startswith("line 4 in labels.csv: a quote")


def test_a_note_may_have_several_lines(tmp_path):
    text = 'file,class,xmin,ymin,xmax,ymax,note\na.jpg,cat,10,20,60,80,"asleep\non the sofa"\n'
    assert scene_of(check_dataset(write(scenes.csv(tmp_path), text)).dataset) == {
        "a.jpg": [("cat", 10, 20, 60, 80)]
    }


@pytest.mark.parametrize("header", ["", "file,xmin,ymin,xmax,ymax,class\n"])
def test_rows_above_the_first_that_is_recognised_are_not_taken_for_titles(tmp_path, header):
    text = f"Pets\nempty.jpg,,,,,\nb.jpg,4,6,44,50,7\n{header}a.jpg,10,20,60,80,cat\n"
    assert scene_of(check_dataset(write(scenes.csv(tmp_path), text)).dataset) == {
        "empty.jpg": [],
        "b.jpg": [("7", 4, 6, 44, 50)],
        "a.jpg": [("cat", 10, 20, 60, 80)],
    }


def test_a_header_that_is_not_understood_is_not_taken_for_a_title(tmp_path):
    text = "Datei,oben,links,unten,rechts,Tier\na.jpg,20,10,80,60,cat\n"
    with pytest.raises(WeightportError, match="a table needs filename"):
        check_dataset(write(scenes.csv(tmp_path), text))
