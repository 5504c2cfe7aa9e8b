//! Turns programs into dispatches, converting layouts on the way.

use std::num::NonZeroU64;

use parking_lot::MutexGuard;
use quadrel_graph::Result;
use smallvec::SmallVec;
use wgpu::{BindGroupEntry, BindingResource};

use crate::Packing;
use crate::gpu::{Gpu, Turn};
use crate::layout::{Form, Layout};
use crate::listing::{Cause, Conversion, Log};
use crate::options::within;
use crate::pipelines::Pipeline;
use crate::pool::{Image, Resource};
use crate::program::{Program, WORKGROUP};
use crate::queue::Dispatch;
use crate::resident::Resident;
use crate::shader::Access;
use crate::timer::{self, Timer};

/// A tensor within one batch. Conversions are temporaries beside it: the original, which a gradient tape or a
/// variable may hold, is never touched.
#[derive(Default)]
pub struct Value<'a> {
    supplied: Option<&'a Resident>,
    /// What a program produced, if this is not an input, and then the conversions.
    made: SmallVec<[Resident; 1]>,
}

impl<'a> Value<'a> {
    pub fn supplied(resident: &'a Resident) -> Self {
        Self { supplied: Some(resident), made: SmallVec::new() }
    }

    pub fn made(resident: Resident) -> Self {
        Self { supplied: None, made: [resident].into() }
    }

    pub fn original(&self) -> &Resident {
        self.supplied.unwrap_or_else(|| &self.made[0])
    }

    pub fn into_made(mut self) -> Resident {
        self.made.swap_remove(0)
    }

    pub fn as_form(&self, form: Form) -> Option<&Resident> {
        let kept = self.supplied.and_then(|resident| resident.converted.get()).map(|kept| &**kept);
        self.supplied.into_iter().chain(kept).chain(&self.made).find(|resident| resident.serves(form))
    }

    /// Leaves an input's last conversion with it. The batch that made it must have succeeded.
    pub fn keep_conversion(&mut self) {
        if let Some((resident, converted)) = self.supplied.zip(self.made.pop()) {
            resident.converted.get_or_init(|| converted.into());
        }
    }
}

pub struct Batch<'a> {
    gpu: &'a Gpu,
    turn: MutexGuard<'a, Turn>,
    log: Log,
}

/// When a batch is submitted.
#[derive(Clone, Copy, PartialEq)]
pub enum Submit {
    /// Once enough has gathered, or a result is read.
    Lazily,
    /// Before its results are handed out.
    Now,
    /// Now and on its own, so that a refusal harms nothing else.
    Apart,
}

impl Gpu {
    /// Runs the programs that `record` asks for, in one submission. After an error none of them has run.
    pub fn batch<T>(
        &self,
        when: Submit,
        record: impl FnOnce(&mut Batch<'_>) -> Result<T>,
    ) -> Result<(T, Log)> {
        let mut batch = Batch { gpu: self, turn: self.turn.lock(), log: Log::default() };
        self.check()?;
        if when == Submit::Apart {
            self.flush(&mut batch.turn)?;
        }
        let earlier = batch.turn.queue.waiting.len();
        let result = record(&mut batch).inspect_err(|_| batch.turn.queue.waiting.truncate(earlier))?;

        let Batch { mut turn, mut log, .. } = batch;
        let timer = self.target.options.timed.then(Timer::default);
        if when == Submit::Lazily && timer.is_none() && !self.is_due(&turn.queue) {
            turn.queue.promised = true;
        } else if let (_, Some(stamps)) =
            self.submit(&mut turn, timer, |encoder, timer| timer?.finish(self, encoder))?
        {
            log.times = timer::read(&self.device, &turn.queue.inner, &stamps)?;
        }
        Ok((result, log))
    }
}

impl Batch<'_> {
    /// Runs a program. This is the only place where layouts are converted: an input is packed or unpacked if, and
    /// only if, it is not yet in the form that the program declares. The outputs stay as they are produced.
    pub fn run(&mut self, program: &Program, values: &mut [Value<'_>]) -> Result<()> {
        let bindings = program.inputs.iter().chain(&program.outputs);
        for (tensor, binding) in bindings.clone().enumerate() {
            // An output may be one that an earlier program has begun.
            let value = &mut values[binding.value];
            if tensor < program.inputs.len() || !value.made.is_empty() {
                self.arrange(value, binding.form, Cause::Needed { tensor, has: value.original().form })?;
            }
        }
        let outputs = program
            .outputs
            .iter()
            .map(|it| values[it.value].made.pop().map_or_else(|| self.fresh(it.form), Ok));
        let outputs: SmallVec<[_; 1]> = outputs.collect::<Result<_>>()?;
        let inputs = program.inputs.iter().filter_map(|input| values[input.value].as_form(input.form));
        self.dispatch(program, inputs.chain(&outputs))?;
        self.log.dispatches.push(None);
        for (output, resident) in program.outputs.iter().zip(outputs) {
            values[output.value] = Value::made(resident);
        }

        if self.gpu.target.options.packing == Packing::AroundEveryProgram && program.uses_packed_textures() {
            for binding in bindings {
                self.arrange(&mut values[binding.value], binding.form.unpacked(), Cause::Option)?;
                values[binding.value].made.retain(|resident| resident.serves(binding.form.unpacked()));
            }
        }
        Ok(())
    }

    /// An image from the pool.
    fn fresh(&self, form: Form) -> Result<Resident> {
        Ok(Resident::on_device(form, self.gpu.acquire(form)?))
    }

    /// Makes `value` available in `form`.
    pub fn arrange(&mut self, value: &mut Value<'_>, form: Form, cause: Cause) -> Result<()> {
        if value.as_form(form).is_some() {
            return Ok(());
        }
        let source = match form.layout {
            Layout::Unpacked => {
                self.turn.counters.unpacks += 1;
                value.original()
            }
            Layout::Packed => {
                // After a reshape that moves the ends of rows, the way to other texels is through unpacking.
                self.arrange(value, form.unpacked(), cause)?;
                self.turn.counters.packs += 1;
                value.as_form(form.unpacked()).expect("it was just arranged")
            }
        };
        let converted = self.produce(&Program::conversion(source.form, form), source)?;
        value.made.push(converted);
        self.log.dispatches.push(Some(Conversion { to: form, cause }));
        Ok(())
    }

    /// Dispatches a program with one input and one output, into an image from the pool.
    pub fn produce(&mut self, program: &Program, input: &Resident) -> Result<Resident> {
        let output = self.fresh(program.outputs[0].form)?;
        self.dispatch(program, [input, &output].into_iter())?;
        Ok(output)
    }

    /// `tensors` are the inputs and then the outputs, each in the form that the program declares.
    pub fn dispatch<'r>(
        &mut self,
        program: &Program,
        tensors: impl Iterator<Item = &'r Resident>,
    ) -> Result<()> {
        let forms = program.inputs.iter().chain(&program.outputs).map(|binding| binding.form);
        let tensors: SmallVec<[_; 8]> = tensors.zip(forms).collect();
        let access = |(index, (resident, form)): (usize, &(&Resident, Form))| {
            Access::new(
                form.layout,
                resident.image.as_ref().map(|image| image.key),
                index >= program.inputs.len(),
            )
        };
        let pipeline = self.gpu.pipeline(
            &mut self.turn,
            &program.source,
            tensors.iter().enumerate().map(access).collect(),
        )?;
        let grid = self.grid(program.invocations())?;

        let words = self.parameter_words(program, &tensors);
        let (buffer, offset) = self.gpu.store_parameters(&mut self.turn.queue, &words)?;
        let images = tensors.iter().map(|(resident, _)| resident.image.as_ref());
        let identity =
            images.clone().flatten().map(|image| image.number).chain([Some(pipeline.number), Some(buffer)]);
        let group =
            self.gpu.pool.bind_group(identity.collect(), || self.bind(&pipeline, buffer, &words, images))?;

        self.turn.queue.waiting.push(Dispatch { pipeline: pipeline.pipeline, group, offset, grid });
        self.turn.queue.invocations += program.invocations();
        self.turn.counters.dispatches += 1;
        Ok(())
    }

    fn bind<'r>(
        &'r self,
        pipeline: &Pipeline,
        parameter_buffer: usize,
        words: &[u32],
        images: impl Iterator<Item = Option<&'r Image>>,
    ) -> Result<wgpu::BindGroup> {
        let parameters = BindingResource::Buffer(wgpu::BufferBinding {
            buffer: self.turn.queue.parameter_buffer(parameter_buffer),
            offset: 0,
            size: NonZeroU64::new(size_of_val(words) as u64),
        });
        let resources = images.map(|image| image.map(binding_resource));
        let entries = (0..).zip([Some(parameters)].into_iter().chain(resources));
        let entries: Vec<_> =
            entries.filter_map(|(binding, it)| Some(BindGroupEntry { binding, resource: it? })).collect();
        let descriptor =
            wgpu::BindGroupDescriptor { label: None, layout: &pipeline.bindings, entries: &entries };
        self.gpu.scoped(0, || Ok(self.gpu.device.create_bind_group(&descriptor)))
    }

    /// As `shader::assemble` declares them.
    fn parameter_words(&self, program: &Program, tensors: &[(&Resident, Form)]) -> Vec<u32> {
        let (mut words, padding) = (Vec::with_capacity(64), self.gpu.target.padding());
        for (resident, form) in tensors.iter().filter(|(resident, _)| resident.image.is_none()) {
            let end = words.len() + 4 * Resident::UNIFORM_COUNT;
            // A uniform's texels always have four lanes, of which an unpacked one uses the first.
            words.extend(
                &*Form { layout: Layout::Packed, ..*form }
                    .spread(resident.host.as_deref().unwrap_or_default(), padding),
            );
            words.resize(end, padding);
        }
        words.extend([0, program.jobs as u32]);
        for (resident, form) in tensors {
            words.extend([resident.image.as_ref().map_or(0, |image| image.key.size[0]), form.columns as u32]);
        }
        words.extend(&program.parameters);
        words.resize(words.len().next_multiple_of(4), 0);
        words
    }

    /// Workgroups on as many axes as it takes.
    fn grid(&self, invocations: usize) -> Result<[u32; 3]> {
        let (groups, limit) =
            (invocations.div_ceil(WORKGROUP), self.gpu.target.limits.max_compute_workgroups_per_dimension);
        let z = groups.div_ceil((limit as usize).pow(2));
        within("max_compute_workgroups_per_dimension", z as u64, limit)?;
        let y = groups.div_ceil(z * limit as usize);
        Ok([groups.div_ceil(y * z), y, z].map(|len| len as u32))
    }
}

fn binding_resource(image: &Image) -> BindingResource<'_> {
    match &image.resource {
        Resource::Texture(_, view) => BindingResource::TextureView(view),
        // An application's buffer may be longer than a binding can be.
        Resource::Buffer(buffer) => BindingResource::Buffer(wgpu::BufferBinding {
            buffer,
            offset: 0,
            size: NonZeroU64::new(image.key.bytes() as u64),
        }),
    }
}
