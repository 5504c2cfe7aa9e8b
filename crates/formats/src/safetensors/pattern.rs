//! The start of a path or a name, in which `*` stands for a number.

/// How a pattern fits a text.
pub struct Fit<'a> {
    numbers: Vec<&'a str>,
    /// What follows the pattern: nothing, or a separator and more.
    pub rest: &'a str,
}

impl<'a> Fit<'a> {
    /// `None` unless `pattern` covers whole parts at the start of `text`. The empty pattern fits everything.
    pub fn of(pattern: &str, text: &'a str, separator: char) -> Option<Self> {
        let mut literals = pattern.split('*');
        let (mut numbers, mut rest) = (Vec::new(), text.strip_prefix(literals.next()?)?);
        for literal in literals {
            let after = rest.trim_start_matches(|it: char| it.is_ascii_digit());
            numbers.push(rest.strip_suffix(after).filter(|number| !number.is_empty())?);
            rest = after.strip_prefix(literal)?;
        }
        (pattern.is_empty() || rest.is_empty() || rest.starts_with(separator))
            .then_some(Self { numbers, rest })
    }

    /// `template` with the numbers in place of its stars, in order.
    pub fn fill(&self, template: &str) -> String {
        self.numbers.iter().fold(template.into(), |filled: String, number| filled.replacen('*', number, 1))
    }
}
