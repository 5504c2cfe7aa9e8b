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
        let is_skipped = name.starts_with("val_") && run.validation_freq.is_some() && !run.validates_now();
        let value = match run.figure("monitor", name) {
            Err(Error::InvalidArgument { .. }) if is_skipped => return Ok(None),
            value => value?,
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

impl Run<'_> {
    /// A figure of the [`logs`](Self::logs). If there is no such, the error names `option` and those that there are.
    pub fn figure(&self, option: &str, name: &str) -> Result<f32> {
        let logs = self.logs()?;
        logs.get(name).ok_or_else(|| {
            let names: Vec<_> = logs.iter().map(|(name, _)| name).collect();
            Error::argument(option, format_args!("one of {names:?}"), format_args!("{name:?}"))
        })
    }

    /// The figure `monitor`, if it is better than `best`. Without a `mode`, its metric says which values are good.
    pub fn improvement(&self, monitor: &str, mode: Option<Mode>, best: Option<f32>) -> Result<Option<f32>> {
        Ok(Reading::of(self, monitor, mode, 0.0)?
            .filter(|reading| reading.beats(best))
            .map(|reading| reading.value))
    }
}

/// Checks what can be checked before the first epoch.
pub fn validate(min_delta: f32) -> Result<()> {
    in_range("min_delta", min_delta, 0.0..f32::INFINITY)
}
