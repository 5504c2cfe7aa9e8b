//! The WGSL of Quadrel's wgpu backend, which assembles a shader from one kernel, its libraries, and one accessor
//! for each tensor. A kernel therefore knows neither the layout nor the backing of what it reads and writes.

macro_rules! sources {
    ($(#[$doc:meta])* $folder:ident: $($constant:ident = $file:ident),*) => {
        $(#[$doc])*
        pub mod $folder {
            $(
                #[doc = concat!("`", stringify!($folder), "/", stringify!($file), ".wgsl`")]
                pub const $constant: &str = include_str!(concat!("../", stringify!($folder), "/", stringify!($file), ".wgsl"));
            )*
        }
    };
}

sources! {
    /// Templates for one tensor, in which `$name` and the like stand for what the backend fills in.
    access: BLOCK = block, PACKED = packed, UNPACKED = unpacked, READ_TEXTURE = read_texture,
    WRITE_TEXTURE = write_texture, READ_BUFFER = read_buffer, WRITE_BUFFER = write_buffer,
    READ_UNIFORM = read_uniform
}

sources! {
    /// Functions that kernels and generated chains call.
    library: ALONE = alone, CELL = cell, COMMON = common, DEPTHWISE = depthwise, ELEMENTWISE = elementwise,
    EPILOGUE = epilogue, FACTORS = factors, FOLDS = folds, GATHER_FOLDS = gather_folds, MATH = math, SCORES = scores,
    STAGE = stage, TILE = tile, TOGETHER = together, WINDOW = window
}

sources! {
    /// Each defines `run`, which is called for each job.
    kernels: ATTENTION = attention, CHAIN = chain, CONCAT = concat, CONV = conv, CONV_GRADIENT = conv_gradient,
    CUMSUM = cumsum, GATHER = gather, MATMUL = matmul, MAX_POOL = max_pool, PACK = pack, PASTE = paste,
    RECURRENT = recurrent, RECURRENT_GRADIENT = recurrent_gradient, REDUCE_COLUMNS = reduce_columns,
    REDUCE_ROWS = reduce_rows, SCATTER = scatter, SEARCH = search, SOFTMAX = softmax, SORT = sort,
    SUM_SEGMENTS = sum_segments, UNPACK = unpack, UNPOOL = unpool
}
