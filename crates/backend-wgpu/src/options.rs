use quadrel_graph::{Error, Result};

use crate::layout::{Backing, Form, Layout};
use crate::program::Binding;

/// How a [`Wgpu`](crate::Wgpu) stores and converts tensors. None of it changes a result by more than rounding.
#[derive(Clone, Debug, Default)]
pub struct Options {
    /// Where texels live. A tensor too large for a texture goes in a buffer anyway.
    pub backing: Backing,
    /// When tensors are packed.
    pub packing: Packing,
    /// The kind of adapter that kernels are chosen for, if not the one that they run on.
    pub tuning: Option<Tuning>,
    /// The most bytes that tensors and the pool may take together. The pool is emptied before this fails.
    pub budget: Option<usize>,
    /// Lower limits to keep to than the device's own.
    pub limits: Option<wgpu::Limits>,
    /// Fills the unused lanes of packed texels with NaN, to show that no kernel reads them.
    pub poison_padding: bool,
    /// Times every dispatch, for `explain` to show its mean. Each run then waits for the device. It needs
    /// [`TIMESTAMP_QUERY`](wgpu::Features::TIMESTAMP_QUERY).
    pub timed: bool,
}

/// When tensors are packed. The alternatives to the default are there to be measured against it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Packing {
    /// Only when a program needs the other layout.
    #[default]
    Lazy,
    /// Before each packed program, with its results unpacked again at once.
    AroundEveryProgram,
    /// Never: every program is unpacked.
    Never,
}

/// A kind of adapter. Kernels are chosen by it and by shapes, never by timing, so results do not vary from run to run.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Tuning {
    /// The CPU emulates it: few invocations run at once, and workgroup memory is a loss.
    Software,
    /// A real GPU.
    Hardware,
}

/// What lowering needs to know of a device.
#[derive(Clone, Debug)]
pub(crate) struct Target {
    pub options: Options,
    pub limits: wgpu::Limits,
    pub tuning: Tuning,
}

impl Target {
    /// A texture row of this many texels needs no padding when it is copied.
    pub const MIN_SIDE: u32 = 64;

    pub fn new(options: Options, device: &wgpu::Limits, kind: Tuning) -> Result<Self> {
        let limits =
            options.limits.clone().map_or_else(|| device.clone(), |lower| lower.or_worse_values_from(device));
        // What the largest single operation takes.
        within("max_texture_dimension_2d", Self::MIN_SIDE, limits.max_texture_dimension_2d)?;
        within("max_storage_buffers_per_shader_stage", 5u32, limits.max_storage_buffers_per_shader_stage)?;
        within("max_sampled_textures_per_shader_stage", 4u32, limits.max_sampled_textures_per_shader_stage)?;
        within("max_storage_textures_per_shader_stage", 1u32, limits.max_storage_textures_per_shader_stage)?;
        within("max_compute_workgroups_per_dimension", 1u32, limits.max_compute_workgroups_per_dimension)?;
        Ok(Self { tuning: options.tuning.unwrap_or(kind), options, limits })
    }

    /// The layout of the programs that can be packed.
    pub fn preferred_layout(&self) -> Layout {
        if self.options.packing == Packing::Never { Layout::Unpacked } else { Layout::Packed }
    }

    /// About how many invocations keep the whole device at work.
    pub fn busy_invocations(&self) -> usize {
        match self.tuning {
            Tuning::Software => 1 << 10,
            Tuning::Hardware => 1 << 15,
        }
    }

    /// The width and height of the texture for a form, or `None` if it goes in a buffer.
    pub fn texture_size(&self, form: Form) -> Option<[u32; 2]> {
        let side = self.limits.max_texture_dimension_2d as usize;
        let square = form.texels().isqrt().max(Self::MIN_SIDE as usize).min(form.texels());
        let width = square.next_power_of_two().min(1 << side.ilog2());
        let height = form.texels().div_ceil(width);
        (self.options.backing == Backing::Texture && height <= side).then_some([width as u32, height as u32])
    }

    /// How many inputs a program with one output can always bind, whatever their backings.
    pub fn max_inputs(&self) -> usize {
        let limits = &self.limits;
        limits.max_sampled_textures_per_shader_stage.min(limits.max_storage_buffers_per_shader_stage - 1)
            as usize
    }

    /// Whether one program can bind all of these.
    pub fn can_bind(&self, inputs: &[Binding], outputs: &[Binding]) -> bool {
        let textures =
            |bindings: &[Binding]| bindings.iter().filter(|it| self.texture_size(it.form).is_some()).count();
        let (sampled, written) = (textures(inputs), textures(outputs));
        let buffers = inputs.len() + outputs.len() - sampled - written;
        sampled <= self.limits.max_sampled_textures_per_shader_stage as usize
            && written <= self.limits.max_storage_textures_per_shader_stage as usize
            && buffers <= self.limits.max_storage_buffers_per_shader_stage as usize
    }

    pub fn padding(&self) -> u32 {
        if self.options.poison_padding { f32::NAN.to_bits() } else { 0 }
    }
}

/// An error that names `limit` if `needed` is past it.
pub(crate) fn within(limit: &'static str, needed: impl Into<u64>, allowed: impl Into<u64>) -> Result<()> {
    let (needed, allowed) = (needed.into(), allowed.into());
    if needed <= allowed { Ok(()) } else { Err(Error::DeviceLimit { limit, needed, allowed }) }
}
