//! From the text of a cell to its number.

use rustc_hash::FxHashMap;

use super::Csv;

const MISSING: [&str; 7] = ["", "na", "n/a", "#n/a", "nan", "null", "?"];
const WORDS_SHOWN: usize = 10;

/// How one column is read.
pub struct Field {
    pub position: usize,
    pub name: String,
    vocabulary: Option<FxHashMap<String, usize>>,
    missing: Option<f32>,
    is_label: bool,
    decimal_comma: bool,
}

impl Field {
    pub fn new(csv: &Csv, position: usize, name: &str, is_label: bool) -> Self {
        let words = csv.vocabularies.iter().rfind(|(column, _)| column == name);
        Self {
            position,
            name: name.into(),
            vocabulary: words.map(|(_, words)| words.iter().cloned().zip(0..words.len()).rev().collect()),
            missing: csv.missing.filter(|_| !is_label),
            is_label,
            decimal_comma: csv.decimal_comma,
        }
    }

    /// The cell's value, or what is wrong with it.
    pub fn read(&self, cell: &str) -> Result<f32, String> {
        let value = match &self.vocabulary {
            Some(vocabulary) => vocabulary.get(cell).map(|&index| index as f32),
            None => number(cell, self.decimal_comma),
        };
        let is_missing = || is_missing(cell);
        value.or_else(|| self.missing.filter(|_| is_missing())).ok_or_else(|| match &self.vocabulary {
            _ if is_missing() && self.is_label => format!("the label is missing ({cell:?})"),
            _ if is_missing() => format!("the value is missing ({cell:?}); `missing` gives one to use"),
            Some(vocabulary) => {
                let mut words: Vec<_> = vocabulary.keys().collect();
                words.sort_by_key(|&word| vocabulary[word]);
                words.truncate(WORDS_SHOWN);
                format!("{cell:?} is not in the vocabulary, which begins {words:?}")
            }
            None if number(cell, !self.decimal_comma).is_some() => format!(
                "{cell:?} is not a number; use `decimal_comma({})` if that is its decimal mark, or \
                 save the file without thousands separators",
                !self.decimal_comma
            ),
            None if cell.contains(|it: char| it.is_ascii_digit()) => format!(
                "{cell:?} is not a plain, finite number; save it without units and thousands \
                 separators, or `exclude` the column"
            ),
            None => format!("{cell:?} is not a number; give the column a `vocabulary`, or `exclude` it"),
        })
    }
}

pub fn is_missing(cell: &str) -> bool {
    MISSING.iter().any(|mark| cell.eq_ignore_ascii_case(mark))
}

pub fn number(cell: &str, decimal_comma: bool) -> Option<f32> {
    if let Some(magnitude) = cell.strip_prefix('\u{2212}') {
        return number(&format!("-{magnitude}"), decimal_comma);
    }
    let parsed = match decimal_comma {
        true if cell.contains('.') => None,
        true => cell.replace(',', ".").parse().ok(),
        false => cell.parse().ok(),
    };
    let truth =
        || ["false", "true"].iter().position(|word| cell.eq_ignore_ascii_case(word)).map(|it| it as f32);
    parsed.filter(|value: &f32| value.is_finite()).or_else(truth)
}
