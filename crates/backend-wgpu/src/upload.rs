use quadrel_graph::{DType, Result, Spec, pieces};

use crate::Packing;
use crate::bounds::Bounds;
use crate::gpu::{Gpu, Turn, wait};
use crate::layout::{Form, Layout, as_bytes, as_words, columns_of};
use crate::pool::{Image, Resource};
use crate::resident::Resident;

/// Uploads up to this many elements stay on the host too.
const KEPT_COUNT: usize = 1024;
/// wgpu keeps a copy of each upload until the next submission, and loses the device if it has no room for one.
const MAX_STAGED_BYTES: usize = 16 << 20;

impl Gpu {
    /// Packs on the way, since most programs are packed.
    pub fn upload(&self, spec: &Spec, bytes: &[u8]) -> Result<Resident> {
        let layout =
            if self.target.options.packing == Packing::Lazy { Layout::Packed } else { Layout::Unpacked };
        let form = Form::new(spec.dtype, spec.shape.count(), columns_of(&spec.shape), layout);
        let words = as_words(bytes, spec.dtype);
        let image = (form.count > Resident::UNIFORM_COUNT).then(|| {
            let mut turn = self.turn.lock();
            // A write would overtake a dispatch that waits to read what the image held before.
            self.flush(&mut turn)?;
            let image = self.acquire(form)?;
            let texels = form.spread(&words, self.target.padding());
            self.scoped(bytes.len(), || {
                self.write(&mut turn, &image, &as_bytes(&texels, image.key.stored_as()))
            })
            .map(|()| image)
        });
        Ok(Resident {
            form,
            image: image.transpose()?,
            bounds: if spec.dtype == DType::I32 {
                Bounds::of(bytemuck::cast_slice(&words))
            } else {
                Bounds::ANY
            },
            host: (form.count <= KEPT_COUNT).then(|| words.into_owned()),
            converted: Default::default(),
        })
    }

    fn write(&self, turn: &mut Turn, image: &Image, bytes: &[u8]) -> Result<()> {
        let row_bytes = image.key.row_bytes();
        // A texture takes whole rows, then what is left of the last.
        let whole_rows =
            if image.key.format.is_some() { bytes.len() / row_bytes * row_bytes } else { bytes.len() };
        for piece in pieces(0..whole_rows, MAX_STAGED_BYTES).chain(pieces(whole_rows..bytes.len(), row_bytes))
        {
            if turn.queue.staged_bytes + piece.len() > MAX_STAGED_BYTES {
                wait(&self.device, Some(self.submit(turn, None, |_, _| ())?.0))?;
            }
            turn.queue.staged_bytes += piece.len();
            match &image.resource {
                Resource::Buffer(buffer) => {
                    turn.queue.inner.write_buffer(buffer, piece.start as u64, &bytes[piece])
                }
                Resource::Texture(texture, _) => {
                    let origin =
                        wgpu::Origin3d { y: (piece.start / row_bytes) as u32, ..wgpu::Origin3d::ZERO };
                    let width = (piece.len().min(row_bytes) / image.key.texel_bytes()) as u32;
                    let size = wgpu::Extent3d {
                        width,
                        height: piece.len().div_ceil(row_bytes) as u32,
                        depth_or_array_layers: 1,
                    };
                    let layout = wgpu::TexelCopyBufferLayout {
                        bytes_per_row: Some(row_bytes as u32),
                        ..Default::default()
                    };
                    turn.queue.inner.write_texture(
                        wgpu::TexelCopyTextureInfo { origin, ..texture.as_image_copy() },
                        &bytes[piece],
                        layout,
                        size,
                    );
                }
            }
        }
        Ok(())
    }
}
