use std::fs;

use quadrel::prelude::*;

use crate::support::assert_mentions;

type Rows = Vec<(Vec<f32>, Vec<f32>)>;

fn read(bytes: impl AsRef<[u8]>, options: impl FnOnce(Csv) -> Csv) -> Result<Rows> {
    let folder = tempfile::tempdir()?;
    let path = folder.path().join("plants.csv");
    fs::write(&path, bytes)?;
    options(Csv::new(path).vocabulary("kind", ["fern", "moss"])).labelled(["kind"])?.iter().collect()
}

#[test]
fn a_file_as_spreadsheets_save_it_reads_like_the_clean_one() -> Result<()> {
    let clean = "height,kind,width\n1.5,moss,2\n-3,fern,4e1\n";
    let want = vec![(vec![1.5, 2.0], vec![1.0]), (vec![-3.0, 40.0], vec![0.0])];
    let utf_16: Vec<_> =
        format!("\u{feff}{}", clean.replace(',', "\t")).encode_utf16().flat_map(u16::to_le_bytes).collect();
    assert_eq!(read(utf_16, |csv| csv)?, want);
    for text in [
        clean.into(),
        format!("\u{feff}{}", clean.replace('\n', "\r\n")),
        clean.replace('\n', "\r"),
        clean.replace("kind", "KIND").replace('-', "\u{2212}"),
        format!("sep=;\n{}", clean.replace(',', ";")),
        format!("Plants, by kind,,\n\n{}", clean.replace('\n', ",,\n,,,,\n")),
        ",\"height\", kind , width\n0,\"1.5\", moss ,2\n1,-3,fern,40".into(),
    ] {
        assert_eq!(read(&text, |csv| csv)?, want, "{text:?}");
    }
    assert_eq!(read(clean.replace(',', ";").replace('.', ","), |csv| csv.decimal_comma(true))?, want);
    assert_eq!(read("1.5,moss,2\n-3,fern,40", |csv| csv.column_names(["height", "kind", "width"]))?, want);
    Ok(())
}

#[test]
fn options_choose_the_columns_and_fill_the_gaps() -> Result<()> {
    let text = "id,kind,tall,width\nA-1,moss,TRUE,NA\n";
    assert_eq!(read(text, |csv| csv.exclude(["id"]).missing(-1.0))?, [(vec![1.0, -1.0], vec![1.0])]);
    assert_eq!(
        read(text, |csv| csv.features(["width", "tall"]).missing(0.0))?,
        [(vec![0.0, 1.0], vec![1.0])]
    );
    Ok(())
}

#[test]
fn a_mistake_is_told_with_its_row_its_column_and_its_cause() {
    for (text, explanation) in [
        (
            "height,kind\r\n1,moss\r\n\r\ntall,moss\r\n",
            &["plants.csv", "row 4, column \"height\"", "\"tall\"", "vocabulary"][..],
        ),
        ("height;kind\n1,5;moss", &["row 2", "\"1,5\"", "decimal_comma(true)"]),
        ("height,kind\n1,moss\n1,moss,7", &["row 3, column 3", "no column name"]),
        ("height,kind\n1e99,moss", &["row 2", "finite"]),
        ("height,kind\n,moss", &["row 2", "missing"]),
        ("height,kind\n1", &["row 2, column \"kind\"", "label is missing"]),
        ("height,kind\n1,tree", &["\"tree\"", r#"["fern", "moss"]"#]),
        ("height,sort\n1,moss", &[r#"no column "kind" among ["height", "sort"]"#]),
        ("kind,height,kind\nmoss,1,moss", &["2 columns are named"]),
        ("height,kind\n", &["no rows"]),
        ("", &["empty"]),
    ] {
        assert_mentions(read(text, |csv| csv), explanation);
    }
    assert_mentions(read("height;kind\n1.234;moss", |csv| csv.decimal_comma(true)), &["thousands"]);
    assert_mentions(Csv::new("no such file.csv").unlabelled(), &["no such file.csv"]);
}
