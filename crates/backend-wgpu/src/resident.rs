use std::sync::OnceLock;

use quadrel_graph::{Buffer, Error, Result};

use crate::bounds::Bounds;
use crate::layout::Form;
use crate::pool::Image;

/// What a [`Buffer`] of this backend holds. It never changes: a conversion or an update makes another.
pub struct Resident {
    pub form: Form,
    /// Absent for a tensor of a few elements that came from the host, which programs get as a uniform.
    pub image: Option<Image>,
    /// The elements of a small upload, so that reading them back, to check labels say, stalls nothing.
    pub host: Option<Vec<u32>>,
    /// What is known of the values, if they are integers.
    pub bounds: Bounds,
    /// A weight's conversion, which would otherwise be made again in every run.
    pub converted: OnceLock<Box<Resident>>,
}

impl Resident {
    /// The most elements of a uniform.
    pub const UNIFORM_COUNT: usize = 4;

    pub fn of(buffer: &Buffer) -> Result<&Self> {
        buffer.storage().ok_or(Error::DeviceMismatch)
    }

    pub fn on_device(form: Form, image: Image) -> Self {
        Self { image: Some(image), host: None, ..Self::empty(form) }
    }

    pub fn empty(form: Form) -> Self {
        Self { form, image: None, host: Some(Vec::new()), bounds: Bounds::ANY, converted: OnceLock::new() }
    }

    /// Whether a program that wants `form` can take it as it is.
    pub fn serves(&self, form: Form) -> bool {
        self.image.is_none() || self.form.matches(form)
    }
}
