//! One dispatch, described without a device.

use std::fmt::{self, Write};
use std::sync::Arc;

use quadrel_graph::{DType, Strided};
use quadrel_shaders::{kernels, library};

use crate::layout::{Form, Layout};

/// The invocations of a workgroup, as in `common.wgsl`.
pub const WORKGROUP: usize = 64;

/// Numbers a plan's inputs, and then whatever its programs produce.
pub type ValueId = usize;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Binding {
    pub value: ValueId,
    /// What the kernel expects. The value is converted to it if need be.
    pub form: Form,
}

/// All that goes into a shader but how its tensors are accessed. Sizes and constants are parameters, so one shader
/// serves every shape.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Source {
    pub kernel: Kernel,
    /// Whether a job takes a whole workgroup, instead of one invocation.
    pub together: bool,
    pub generated: String,
    pub parameters: Vec<String>,
    /// The inputs, then the outputs.
    pub tensors: Vec<String>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub enum Kernel {
    Attention,
    #[default]
    Chain,
    Concat,
    Conv,
    ConvGradient,
    Cumsum,
    Gather,
    MatMul,
    MaxPool,
    Pack,
    Paste,
    Recurrent,
    RecurrentGradient,
    ReduceColumns,
    ReduceRows,
    Scatter,
    Search,
    Softmax,
    Sort,
    SumSegments,
    Unpack,
    Unpool,
}

impl Kernel {
    /// Its own WGSL, and that of the libraries which only some kernels use.
    pub fn texts(self) -> &'static [&'static str] {
        use library::{CELL, DEPTHWISE, EPILOGUE, FACTORS, FOLDS, SCORES, TILE, WINDOW};
        match self {
            Self::Attention => &[kernels::ATTENTION, SCORES, TILE, EPILOGUE],
            Self::Chain => &[kernels::CHAIN],
            Self::Concat => &[kernels::CONCAT],
            Self::Conv => &[kernels::CONV, WINDOW, DEPTHWISE, FACTORS, TILE, EPILOGUE],
            Self::ConvGradient => &[kernels::CONV_GRADIENT, WINDOW, DEPTHWISE, FACTORS, TILE, EPILOGUE],
            Self::Cumsum => &[kernels::CUMSUM],
            Self::Gather => &[kernels::GATHER],
            Self::MatMul => &[kernels::MATMUL, FACTORS, TILE, EPILOGUE],
            Self::MaxPool => &[kernels::MAX_POOL, WINDOW],
            Self::Pack => &[kernels::PACK],
            Self::Paste => &[kernels::PASTE],
            Self::Recurrent => &[kernels::RECURRENT, CELL, TILE],
            Self::RecurrentGradient => &[kernels::RECURRENT_GRADIENT, CELL, TILE],
            Self::ReduceColumns => &[kernels::REDUCE_COLUMNS, FOLDS],
            Self::ReduceRows => &[kernels::REDUCE_ROWS, FOLDS],
            Self::Scatter => &[kernels::SCATTER],
            Self::Search => &[kernels::SEARCH],
            Self::Softmax => &[kernels::SOFTMAX],
            Self::Sort => &[kernels::SORT],
            Self::SumSegments => &[kernels::SUM_SEGMENTS],
            Self::Unpack => &[kernels::UNPACK],
            Self::Unpool => &[kernels::UNPOOL, WINDOW],
        }
    }
}

#[derive(Clone)]
pub struct Program {
    pub source: Arc<Source>,
    /// The layout of all its tensors. Only the two conversions read the other one.
    pub layout: Layout,
    pub parameters: Vec<u32>,
    pub inputs: Vec<Binding>,
    /// One that an earlier program has begun keeps the texels that this one does not write.
    pub outputs: Vec<Binding>,
    pub jobs: usize,
}

impl Program {
    pub fn new(kernel: Kernel, layout: Layout) -> Self {
        let generated = format!("const LANES = {}u;\n", layout.lanes());
        let source = Arc::new(Source { kernel, generated, ..Source::default() });
        Self { source, layout, parameters: Vec::new(), inputs: Vec::new(), outputs: Vec::new(), jobs: 0 }
    }

    /// The pack or the unpack program. Its values are its caller's business.
    pub fn conversion(from: Form, to: Form) -> Self {
        let mut program =
            Self::new(if to.layout == Layout::Packed { Kernel::Pack } else { Kernel::Unpack }, to.layout);
        program.input("source", 0, from).output("result", 1, to).jobs = to.texels();
        program
    }

    pub fn uses_packed_textures(&self) -> bool {
        self.layout == Layout::Packed
    }

    /// Gives each job to a whole workgroup, whose members cooperate through `library`.
    pub fn together(&mut self, library: &str) -> &mut Self {
        Arc::make_mut(&mut self.source).together = true;
        self.define(library)
    }

    pub fn invocations(&self) -> usize {
        self.jobs * if self.source.together { WORKGROUP } else { 1 }
    }

    /// How this program sees a tensor with rows of this length.
    pub fn form(&self, dtype: DType, count: usize, columns: usize) -> Form {
        Form::new(dtype, count, columns, self.layout)
    }

    pub fn input(&mut self, name: impl Into<String>, value: ValueId, form: Form) -> &mut Self {
        Arc::make_mut(&mut self.source).tensors.insert(self.inputs.len(), name.into());
        self.inputs.push(Binding { value, form });
        self
    }

    pub fn output(&mut self, name: impl Into<String>, value: ValueId, form: Form) -> &mut Self {
        Arc::make_mut(&mut self.source).tensors.push(name.into());
        self.outputs.push(Binding { value, form });
        self
    }

    /// Sets the parameters that the kernel's text names.
    pub fn set<const N: usize>(&mut self, parameters: [(&str, usize); N]) -> &mut Self {
        for (name, value) in parameters {
            Arc::make_mut(&mut self.source).parameters.push(name.into());
            self.parameters.push(value as u32);
        }
        self
    }

    /// Defines the constants that the kernel's text names. Each choice of them is a shader of its own.
    pub fn flag<const N: usize>(&mut self, flags: [(&str, bool); N]) -> &mut Self {
        flags
            .into_iter()
            .fold(self, |program, (name, value)| program.define(format_args!("const {name} = {value};")))
    }

    /// Likewise for counts.
    pub fn count<const N: usize>(&mut self, counts: [(&str, usize); N]) -> &mut Self {
        counts
            .into_iter()
            .fold(self, |program, (name, value)| program.define(format_args!("const {name} = {value}u;")))
    }

    /// An expression for a number, for generated code. Negative ones wrap.
    pub fn number(&mut self, value: usize) -> String {
        let name = format!("number{}", self.parameters.len());
        self.set([(&name, value)]);
        format!("params.{name}")
    }

    /// An expression for where a view's `index`th element lies.
    pub fn position(&mut self, view: &Strided, index: &str) -> String {
        let view = view.collapsed();
        let (mut sum, mut inner) = (self.number(view.offset), 1);
        for (depth, axis) in view.axes.iter().enumerate().rev() {
            if axis.step != 0 {
                let divided = if inner > 1 { format!(" / {}", self.number(inner)) } else { String::new() };
                let wrapped = if depth > 0 { format!(" % {}", self.number(axis.len)) } else { String::new() };
                sum += &format!(" + {index}{divided}{wrapped} * {}", self.number(axis.step.cast_unsigned()));
            }
            inner *= axis.len;
        }
        sum
    }

    /// Adds a line of generated code.
    pub fn define(&mut self, code: impl fmt::Display) -> &mut Self {
        writeln!(Arc::make_mut(&mut self.source).generated, "{code}").expect("a string takes anything");
        self
    }
}

impl fmt::Display for Program {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let layout = if self.uses_packed_textures() { "packed" } else { "unpacked" };
        let manner = if self.source.together { " by workgroups" } else { "" };
        write!(f, "{layout} {}{manner}", format!("{:?}", self.source.kernel).to_lowercase())
    }
}
