//! Follows one figure from epoch to epoch.

use quadrel_core_tensor::{Error, Result};
use quadrel_train::in_range;
use quadrel_train::metrics::Mode;

use super::Run;

/// A figure at the end of an epoch.
pub struct Reading {
    pub value: f32,
    mode: Mode,
    min_delta: f32,
}

impl Reading {
    /// `None` for a validation figure in an epoch that is not validated.
    pub fn of(run: &Run<'_>, name: &str, mode: Option<Mode>, min_delta: f32) -> Result<Option<Self>> {
        let logs = run.logs()?;
        let Some(value) = logs.get(name) else {
            if name.starts_with("val_") && run.validation_freq.is_some() && !run.validates_now() {
                return Ok(None);
            }
            let names: Vec<_> = logs.iter().map(|(name, _)| name).collect();
            return Err(Error::argument(
                "monitor",
                format_args!("one of {names:?}"),
                format_args!("{name:?}"),
            ));
        };
        let unknown =
            || Error::argument("mode", format_args!("`Min` or `Max`, since `{name}` does not say"), "none");
        Ok(Some(Self { value, mode: mode.or_else(|| run.mode_of(name)).ok_or_else(unknown)?, min_delta }))
    }

    /// NaN beats nothing, and all else beats `None`.
    pub fn beats(&self, other: Option<f32>) -> bool {
        other.map_or(!self.value.is_nan(), |other| match self.mode {
            Mode::Min => self.value + self.min_delta < other,
            Mode::Max => self.value - self.min_delta > other,
        })
    }
}

/// Checks what can be checked before the first epoch.
pub fn validate(min_delta: f32) -> Result<()> {
    in_range("min_delta", min_delta, 0.0..f32::INFINITY)
}
