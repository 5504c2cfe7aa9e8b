//! Compiles each shader once.

use std::sync::Arc;

use quadrel_graph::Result;
use rustc_hash::FxHashMap;
use smallvec::SmallVec;
use wgpu::{BindingType, BufferBindingType, TextureViewDimension};

use crate::gpu::{Gpu, Turn};
use crate::program::Source;
use crate::shader::{Access, Switches, Through, assemble, sample_type};

const MAX_PIPELINES: usize = 4096;

pub type Accesses = SmallVec<[Access; 8]>;

#[derive(Default)]
pub struct Pipelines(FxHashMap<(Arc<Source>, Accesses), Pipeline>);

#[derive(Clone)]
pub struct Pipeline {
    /// No other of its device has it.
    pub number: usize,
    pub pipeline: wgpu::ComputePipeline,
    pub bindings: wgpu::BindGroupLayout,
}

impl Gpu {
    pub fn pipeline(&self, turn: &mut Turn, source: &Arc<Source>, accesses: Accesses) -> Result<Pipeline> {
        let (key, Pipelines(known)) = ((Arc::clone(source), accesses), &mut turn.pipelines);
        if let Some(pipeline) = known.get(&key) {
            return Ok(pipeline.clone());
        }
        let switches = Switches {
            poison_padding: self.target.options.poison_padding,
            spoils_f16_specials: self.device.adapter_info().name.contains("SwiftShader"),
        };
        let (pipeline, bindings) = self.scoped(0, || Ok(compile(&self.device, source, &key.1, switches)))?;
        let pipeline = Pipeline { number: turn.counters.compilations, pipeline, bindings };
        if known.len() >= MAX_PIPELINES {
            known.clear();
        }
        known.insert(key, pipeline.clone());
        turn.counters.compilations += 1;
        Ok(pipeline)
    }
}

/// The layout is explicit, because an inferred one drops the bindings that a shader happens not to use.
fn compile(
    device: &wgpu::Device,
    source: &Source,
    accesses: &[Access],
    switches: Switches,
) -> (wgpu::ComputePipeline, wgpu::BindGroupLayout) {
    let types = [Some(buffer(BufferBindingType::Uniform))]
        .into_iter()
        .chain(accesses.iter().copied().map(binding_type));
    let entry = |(binding, ty): (u32, Option<BindingType>)| {
        Some(wgpu::BindGroupLayoutEntry {
            binding,
            visibility: wgpu::ShaderStages::COMPUTE,
            ty: ty?,
            count: None,
        })
    };
    let entries: Vec<_> = (0..).zip(types).filter_map(entry).collect();
    let bindings =
        device.create_bind_group_layout(&wgpu::BindGroupLayoutDescriptor { label: None, entries: &entries });
    let layout =
        wgpu::PipelineLayoutDescriptor { bind_group_layouts: &[Some(&bindings)], ..Default::default() };

    let label = format!("{:?}", source.kernel);
    let text = wgpu::ShaderSource::Wgsl(assemble(source, accesses, switches).into());
    let pipeline = device.create_compute_pipeline(&wgpu::ComputePipelineDescriptor {
        label: Some(&label),
        layout: Some(&device.create_pipeline_layout(&layout)),
        module: &device
            .create_shader_module(wgpu::ShaderModuleDescriptor { label: Some(&label), source: text }),
        entry_point: None,
        // Kernels write workgroup memory before they read it.
        compilation_options: wgpu::PipelineCompilationOptions {
            zero_initialize_workgroup_memory: false,
            ..Default::default()
        },
        cache: None,
    });
    (pipeline, bindings)
}

fn binding_type(Access { through, writes, .. }: Access) -> Option<BindingType> {
    let view_dimension = TextureViewDimension::D2;
    Some(match through {
        Through::Uniform => return None,
        Through::Buffer => buffer(BufferBindingType::Storage { read_only: !writes }),
        Through::Texture { format, .. } if writes => BindingType::StorageTexture {
            access: wgpu::StorageTextureAccess::WriteOnly,
            format,
            view_dimension,
        },
        Through::Texture { format, .. } => {
            BindingType::Texture { sample_type: sample_type(format), view_dimension, multisampled: false }
        }
    })
}

fn buffer(ty: BufferBindingType) -> BindingType {
    BindingType::Buffer { ty, has_dynamic_offset: ty == BufferBindingType::Uniform, min_binding_size: None }
}
